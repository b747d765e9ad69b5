package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// Path is ibsa path.
func Path(ctx context.Context, t *tool.Tool) error {
	destinations, err := parseDestinations(t.Args)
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
		finder := &pathFinder{cache, topology.Finder{SA: client, Names: t.Names}, attr.GIDPrefix, t.PKey}
		for _, to := range destinations {
			paths, err := finder.find(ctx, to)
			for _, path := range paths {
				rows = append(rows, output.RowOf(path.Fields()))
			}
			if isNoPath(err) {
				err = fmt.Errorf("no path from %s to %v", port.Name(), to)
				failures = append(failures, tool.NotFound(err, port, t.PKey, "the SA knows no such port, or that port is not in the partition"))
			} else if err != nil {
				return err
			}
		}
		return nil
	})
	t.Out.List(pathLayout, t.Verbose, slices.Values(rows))
	return t.Summarize(err, failures, "destination")
}

// A destination has an address, or else a name.
type destination struct {
	tool.Address
	name string
}

func (d destination) String() string {
	if d.name != "" {
		return fmt.Sprintf("%.64q", d.name)
	}
	return d.Address.String()
}

// parseDestinations takes each argument as a list of addresses, or else as names with commas between them.
func parseDestinations(args []string) (all []destination, _ error) {
	seen := map[destination]bool{}
	add := func(d destination) {
		if !seen[d] {
			seen[d], all = true, append(all, d)
		}
	}
	for _, arg := range args {
		addresses, err := tool.ParseList([]string{arg}, tool.ParseAddress)
		if err == nil && !tool.IsHexWord(arg) {
			for _, a := range addresses {
				add(destination{Address: a})
			}
			continue
		}
		for name := range strings.SplitSeq(arg, ",") {
			if err := tool.CheckNode(name); err != nil {
				return nil, err
			}
			add(destination{name: tool.Trim(name)})
		}
	}
	return all, nil
}

type pathFinder struct {
	cache  *sa.PathCache
	nodes  topology.Finder
	prefix uint64
	pkey   mad.PKey
}

func isNoPath(err error) bool {
	return errors.Is(err, sa.StatusNoRecords) || errors.Is(err, sa.StatusInvalidGID) || errors.Is(err, topology.ErrNoNode)
}

// find returns a path to each port that a destination stands for. Only a name or a node's GUID needs the SA's nodes.
func (f *pathFinder) find(ctx context.Context, to destination) ([]sa.PathRecord, error) {
	var path sa.PathRecord
	var err error
	switch {
	case to.name != "":
		return f.toNode(ctx, to.name)
	case to.LID != 0:
		path, err = f.cache.ByLID(ctx, to.LID, f.pkey)
	case to.GUID != 0:
		path, err = f.cache.ByGID(ctx, mad.MakeGID(f.prefix, to.GUID), f.pkey)
		if isNoPath(err) {
			return f.toNode(ctx, to.GUID.String())
		}
	default:
		path, err = f.cache.ByGID(ctx, to.GID, f.pkey)
	}
	if err != nil {
		return nil, err
	}
	return []sa.PathRecord{path}, nil
}

func (f *pathFinder) toNode(ctx context.Context, node string) (paths []sa.PathRecord, _ error) {
	ports, firstErr := f.nodes.Find(ctx, node)
	for _, p := range ports {
		path, err := f.cache.ByLID(ctx, p.LID, f.pkey)
		if err == nil {
			paths = append(paths, path)
		} else if !isNoPath(err) {
			return paths, err
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return paths, firstErr
}
