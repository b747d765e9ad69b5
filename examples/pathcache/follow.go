package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/snoop"
)

// follow looks the paths up once a second, as a program that keeps connecting would. Nearly all lookups are hits.
func follow(ctx context.Context, port string, gids []mad.GID, out io.Writer) error {
	client, err := ib.Open(ctx, ib.WithPort(port))
	if err != nil {
		return err
	}
	defer client.Close()
	cache := client.Paths()

	said := map[string]string{}
	sayIfNew := func(topic, text string) {
		if said[topic] != text {
			said[topic] = text
			fmt.Fprintln(out, mad.Printable(text))
		}
	}
	feed, deaf := snoop.FeedPathCache(ctx, cache)
	if deaf == nil {
		defer feed.Close()
	}
	for tick := time.Tick(time.Second); ctx.Err() == nil; {
		if feed != nil {
			deaf = feed.Err()
		}
		if deaf != nil {
			sayIfNew("feed", "Failed connections do not correct the cache: "+deaf.Error())
		} else {
			sayIfNew("feed", "Failed connections correct the cache.")
		}
		for _, gid := range gids {
			if path, err := cache.ByGID(ctx, gid, mad.DefaultPKey); err == nil {
				sayIfNew(gid.String(), describe(&path))
			} else if ctx.Err() == nil {
				sayIfNew(gid.String(), err.Error())
			}
		}
		select {
		case <-tick:
		case <-ctx.Done():
		}
	}
	stats := cache.Stats()
	fmt.Fprintf(out, "Misses: %d. Rechecked: %d. Evicted: %d.\n", stats.Misses, stats.Rechecked, stats.Invalidated)
	return nil
}
