package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

func (t *tool) path(ctx context.Context) error {
	destinations, err := parseList(t.args, parseAddress)
	if err != nil {
		return err
	}
	if len(destinations) == 0 {
		return usageError("give a destination, as in ibsa path 3; ibsa query nodes lists them")
	}
	var rows []row
	var failures []error
	err = t.ask(ctx, func(ctx context.Context, port mad.Port, client *sa.Client) error {
		defer t.waitingFor("the SA")()
		attr, err := port.Attr()
		if err != nil {
			return err
		}
		cache := sa.NewPathCache(client, sa.PathCacheConfig{})
		defer cache.Close()
		for _, to := range destinations {
			path, err := lookUp(ctx, cache, to, attr.GIDPrefix, t.pkey)
			switch {
			case err == nil:
				rows = append(rows, rowOf(path.Fields()))
			case errors.Is(err, sa.StatusNoRecords), errors.Is(err, sa.StatusInvalidGID):
				failures = append(failures, fmt.Errorf("no path from %s to %v: the SA knows no such port, or it is not in the partition", port.Name(), to))
			default:
				return err
			}
		}
		return nil
	})
	t.out.list(pathLayout, t.verbose, slices.Values(rows))
	return t.summarize(err, failures, "destination")
}

func lookUp(ctx context.Context, cache *sa.PathCache, to address, prefix uint64, pkey mad.PKey) (sa.PathRecord, error) {
	switch {
	case to.lid != 0:
		return cache.ByLID(ctx, to.lid, pkey)
	case to.guid != 0:
		return cache.ByGID(ctx, mad.MakeGID(prefix, to.guid), pkey)
	}
	return cache.ByGID(ctx, to.gid, pkey)
}

// summarize reports the failures that did not stop the work, and returns the error that did, or one for them all.
func (t *tool) summarize(fatal error, failures []error, noun string) error {
	if fatal == nil && len(failures) == 1 {
		return failures[0]
	}
	for _, err := range failures {
		t.note("%v", err)
	}
	if fatal == nil && len(failures) > 0 {
		return fmt.Errorf("%s failed", cli.Plural(len(failures), noun))
	}
	return fatal
}
