package main

import (
	"context"
	"fmt"
	"io"

	"github.com/madrigal-ib/madrigal/ib/ibtest"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

func simulated(ctx context.Context, out io.Writer) error {
	fabric, err := ibtest.NewFabric(ibtest.Config{Nodes: 4})
	if err != nil {
		return err
	}
	defer fabric.Close()
	client, err := fabric.Open(ctx, 1)
	if err != nil {
		return err
	}
	defer client.Close()
	cache := client.Paths()

	lookUp := func(story string) error {
		fmt.Fprintln(out, story)
		for _, node := range []int{2, 3} {
			misses := cache.Stats().Misses
			path, err := cache.ByGID(ctx, fabric.GID(node), mad.DefaultPKey)
			if err != nil {
				return err
			}
			source := "cached"
			if cache.Stats().Misses > misses {
				source = "asked the SA"
			}
			fmt.Fprintf(out, "  node %d: %s (%s)\n", node, describe(&path), source)
		}
		return nil
	}

	if err := lookUp("On a simulated fabric, node 1 looks up two paths."); err != nil {
		return err
	}
	stale := fabric.LID(2)
	if err := fabric.SetLID(2, 40); err != nil {
		return err
	}
	if err := lookUp("Node 2 moves to LID 40, and nothing tells node 1."); err != nil {
		return err
	}
	// There is no kernel here to snoop on. On a real port, snoop.FeedPathCache makes this call.
	cache.Invalidate(sa.PathMatch{DLID: stale})
	return lookUp("A connection to the old LID would fail, which evicts that path alone.")
}
