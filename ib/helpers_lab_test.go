package ib_test

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// The parts that the lab's nodes play. OpenSM and saquery run on node 0.
const (
	labNode      = 1
	labPeer      = 2
	labBystander = 3
)

// labOpen opens a client with a run directory of its own, so that it inherits no clean-up from an earlier test.
func labOpen(t *testing.T, node int, opts ...ib.Option) *ib.Client {
	t.Helper()
	lab.Require(t)
	dir := sim.Must(os.MkdirTemp("/run", "madrigal-"))(t)
	c := sim.Must(ib.Open(t.Context(), append(opts, ib.WithPort(lab.Port(node)), ib.WithRunDir(dir))...))(t)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func labPatience(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	t.Cleanup(cancel)
	return ctx
}

// labAwaitSlowly is lab.Await for conditions that start a process, which is dear under emulation.
func labAwaitSlowly(t *testing.T, what string, cond func() bool) {
	t.Helper()
	lab.Await(t, what, func() bool {
		if cond() {
			return true
		}
		time.Sleep(time.Second)
		return false
	})
}

// labCount returns how many records of a kind, numbered as in labWrites, saquery shows for a node, IPoIB's aside.
func labCount(t *testing.T, node, kind int) int {
	t.Helper()
	switch kind {
	case 0:
		return len(slices.DeleteFunc(lab.Memberships(t, node), func(m lab.Membership) bool { return labIsIPoIB(m.MGID) }))
	case 1:
		return len(lab.Services(t, node))
	default:
		return len(lab.Subscriptions(t, node))
	}
}

func labRecords(t *testing.T, node int) [3]int {
	t.Helper()
	return [3]int{labCount(t, node, 0), labCount(t, node, 1), labCount(t, node, 2)}
}

// labGroups also shows the groups that have been leaked with no member.
func labGroups(t *testing.T) []ib.GID {
	t.Helper()
	return slices.DeleteFunc(lab.Groups(t), labIsIPoIB)
}

func labIsIPoIB(g ib.GID) bool { return (g[2] == 0x40 || g[2] == 0x60) && g[3] == 0x1b }

// labAwaitEntries waits until the agent keeps n registrations, since a release waits only briefly for the SA.
func labAwaitEntries(t *testing.T, c *ib.Client, n int) {
	t.Helper()
	lab.Await(t, "the agent to finish its deletions", func() bool { return c.Stats().Agent.Registrations == n })
}

// labBlink creates a group and deletes it, which raises traps 66 and 67.
func labBlink(t *testing.T, c *ib.Client, n int) {
	t.Helper()
	before := c.Stats().Agent.Registrations
	require.NoError(t, sim.Must(c.Join(t.Context(), sim.Creatable(n)))(t).Close())
	labAwaitEntries(t, c, before)
}

// A labNews is the part of an Event that can be compared: OpenSM leaves the rest of a notice uninitialised.
type labNews struct {
	Gap     bool
	Trap    uint16
	Subject ib.GID
}

func labNewsOf(e ib.Event) labNews {
	subject, _ := e.Notice.SubjectGID()
	return labNews{e.Gap, e.Notice.Trap, subject}
}

// labReadUntil returns a subscription's events, up to and including last.
func labReadUntil(t *testing.T, s *ib.Subscription, last labNews) (got []labNews) {
	t.Helper()
	for e, err := range s.Events(labPatience(t)) {
		require.NoError(t, err, "waiting for %v after %v", last, got)
		got = append(got, labNewsOf(e))
		if labNewsOf(e) == last {
			break
		}
	}
	return got
}
