package query

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// Path is ibsa path.
func Path(ctx context.Context, t *tool.Tool) error {
	destinations, err := tool.ParseList(t.Args, tool.ParseAddress)
	if err != nil {
		return err
	}
	if len(destinations) == 0 {
		return tool.UsageError("give a destination, as in ibsa path 3; ibsa query nodes lists them")
	}
	var rows []output.Row
	var failures []error
	err = t.Ask(ctx, func(ctx context.Context, port mad.Port, client *sa.Client) error {
		defer t.WaitingFor("the SA")()
		attr, err := port.Attr()
		if err != nil {
			return err
		}
		cache := sa.NewPathCache(client, sa.PathCacheConfig{})
		defer cache.Close()
		for _, to := range destinations {
			path, err := lookUp(ctx, cache, to, attr.GIDPrefix, t.PKey)
			switch {
			case err == nil:
				rows = append(rows, output.RowOf(path.Fields()))
			case errors.Is(err, sa.StatusNoRecords), errors.Is(err, sa.StatusInvalidGID):
				err = fmt.Errorf("no path from %s to %v", port.Name(), to)
				failures = append(failures, tool.NotFound(err, port, t.PKey, "the SA knows no such port, or that port is not in the partition"))
			default:
				return err
			}
		}
		return nil
	})
	t.Out.List(pathLayout, t.Verbose, slices.Values(rows))
	return t.Summarize(err, failures, "destination")
}

func lookUp(ctx context.Context, cache *sa.PathCache, to tool.Address, prefix uint64, pkey mad.PKey) (sa.PathRecord, error) {
	switch {
	case to.LID != 0:
		return cache.ByLID(ctx, to.LID, pkey)
	case to.GUID != 0:
		return cache.ByGID(ctx, mad.MakeGID(prefix, to.GUID), pkey)
	}
	return cache.ByGID(ctx, to.GID, pkey)
}
