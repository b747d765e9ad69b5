package directory

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A poll asks for the paths to new ports, and again for enough of the others to go round in pollsPerRound. That adds to
// the SA's load in step with the table, which has about one packet for each provider.
const (
	pollsPerRound = 6
	leastRechecks = 4
	// mostChecks holds for the new ports, and again for the others.
	mostChecks = 64
)

// A destination is a provider's port, in the partition of its service.
type destination struct {
	gid  mad.GID
	pkey mad.PKey
}

func destinationOf(r *sa.ServiceRecord) destination { return destination{r.GID, r.PKey.Full()} }

// pathChecks is what the SA last said of the way to each provider, since a record outlives its port's link.
type pathChecks struct {
	count uint64
	last  map[destination]pathCheck
}

type pathCheck struct {
	// number orders the checks, and is 0 before the first.
	number uint64
	noPath bool
}

// due forgets the ports that have left the roster, and returns those to ask about now.
func (c *pathChecks) due(ro roster) []destination {
	kept := make(map[destination]pathCheck, len(ro))
	var fresh, known []destination
	for i := range ro {
		to := destinationOf(&ro[i].Record)
		if _, seen := kept[to]; seen {
			continue
		}
		kept[to] = c.last[to]
		if kept[to].number == 0 {
			fresh = append(fresh, to)
		} else {
			known = append(known, to)
		}
	}
	c.last = kept
	slices.SortFunc(known, func(a, b destination) int { return cmp.Compare(kept[a].number, kept[b].number) })
	rechecks := max(leastRechecks, (len(known)+pollsPerRound-1)/pollsPerRound)
	return append(fresh[:min(len(fresh), mostChecks)], known[:min(len(known), rechecks, mostChecks)]...)
}

func (c *pathChecks) note(to destination, noPath bool) {
	c.count++
	c.last[to] = pathCheck{c.count, noPath}
}

// checkPaths goes past the path cache, which would answer from memory. It stops at the end of ctx or the first failure,
// which says nothing of any path.
func (d *Directory) checkPaths(ctx context.Context, checks *pathChecks, ro roster) {
	due := checks.due(ro)
	attr, err := d.port.Attr()
	if err != nil {
		return
	}
	for i, to := range due {
		query := sa.PathRecord{SGID: attr.GID(), DGID: to.gid, PKey: to.pkey, Reversible: true, NumbPath: 1}
		_, err := send(ctx, d.client, mad.MethodGet, &query, fewAttempts)
		noPath := errors.Is(err, sa.StatusNoRecords) || errors.Is(err, sa.StatusInvalidGID)
		hadNone := checks.last[to].noPath
		if err != nil && !noPath {
			if i == 0 { // a later one may only have lacked the time, and so goes first in the next poll
				checks.note(to, hadNone)
			}
			return
		}
		checks.note(to, noPath)
		if noPath != hadNone {
			d.pathChanged(sa.PathMatch{DGID: to.gid, PKey: to.pkey})
		}
	}
}
