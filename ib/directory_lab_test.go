//go:build linux

package ib_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// labStore has a lease that a test can outwait, and that a busy host can still renew.
var labStore = ib.Service{ID: 0x1000, Name: "store", PKey: mad.DefaultPKey, Lease: 8 * time.Second}

// labProvide has another process offer labStore, and run the agent of a new run directory.
func labProvide(t *testing.T, node int, lease time.Duration) (_ *lab.Process, runDir string) {
	t.Helper()
	runDir = sim.Must(os.MkdirTemp("/run", "madrigal-"))(t)
	p := lab.Start(t, exec.Command(lab.Program(t, "ibsa"), "service", "--port", lab.Port(node), "--run-dir", runDir,
		"--id", "0x1000", "--name", labStore.Name, "--lease", lease.String()))
	p.Expect("held")
	return p, runDir
}

// labStores returns what saquery shows of a node's labStore.
func labStores(t *testing.T, node int) []lab.Service {
	t.Helper()
	return slices.DeleteFunc(lab.Services(t, node), func(s lab.Service) bool { return s.ID != labStore.ID })
}

func TestLabDirectoryNeverLacksAServiceThatIsReplaced(t *testing.T) {
	lab.Require(t)
	const replacements = 1000
	owner, runDir := labProvide(t, labNode, labStore.Lease)
	c := sim.Must(ib.Open(t.Context(), ib.WithPort(lab.Port(labNode)), ib.WithRunDir(runDir)))(t)
	defer func() { assert.NoError(t, c.Close()) }()
	require.False(t, c.Stats().Owner)
	r, seeker := sim.Must(c.RegisterService(t.Context(), labStore))(t), labOpen(t, labPeer)

	var replacing sync.WaitGroup
	var done atomic.Bool
	last, lookups, judged, began := labStore, 0, 0, time.Now()
	const perSaquery = 50 // without a pause, starting it takes half of the guest's processor
	due := make(chan struct{}, replacements/perSaquery)
	defer replacing.Wait()
	replacing.Go(func() {
		defer close(due)
		defer done.Store(true)
		for last.Data32[0] < replacements {
			if last.Data32[0]%perSaquery == 0 {
				due <- struct{}{}
			}
			last.Data32[0]++
			if !assert.NoError(t, r.Replace(t.Context(), last)) {
				return
			}
		}
	})
	replacing.Go(func() {
		for load := uint32(0); !done.Load(); lookups++ {
			found, err := seeker.ServicesByID(t.Context(), labStore.ID)
			if !assert.NoError(t, err) || !assert.Len(t, found, 1) {
				return
			}
			assert.GreaterOrEqual(t, found[0].Data32[0], load)
			load = found[0].Data32[0]
		}
	})
	for range due {
		if !done.Load() {
			require.Len(t, labStores(t, labNode), 1)
			judged++
		}
	}
	replacing.Wait()
	t.Logf("%d replacements in %v, under %d look-ups and %d of saquery", replacements, time.Since(began).Round(time.Millisecond), lookups, judged)
	require.Greater(t, lookups, replacements/10)
	require.Positive(t, judged)

	stands := func(when string) {
		listed := labStores(t, labNode)
		require.Len(t, listed, 1, when)
		require.EqualValues(t, replacements, listed[0].Record.Uint(t, "ServiceData32.1"), when)
		require.Equal(t, last, r.Service(), when)
	}
	stands("at once")
	time.Sleep(labStore.Lease + time.Second)
	stands("after its lease was renewed")
	lab.RestartSM(t)
	lab.Await(t, "recovery", func() bool { return r.State().Status == ib.Restored })
	stands("after an SM restart")
	owner.Kill()
	time.Sleep(labStore.Lease + time.Second)
	require.True(t, c.Stats().Owner)
	stands("after the next owner had renewed it")
}

func TestLabDirectoryWatchRemovesOnlyThoseThatAreGone(t *testing.T) {
	lab.Require(t)
	const leaver, victim, unplugged, watching = 1, 2, 3, 4
	quick := ib.WithProbeInterval(3 * time.Second)
	lasting := labStore
	lasting.Lease = ib.DefaultLease
	leaving := labOpen(t, leaver, quick)
	for _, c := range []*ib.Client{leaving, labOpen(t, unplugged, quick)} {
		sim.Must(c.RegisterService(t.Context(), lasting))(t)
	}
	const lease = 16 * time.Second // which must last from the victim's being stopped until the SM is dead
	killed, _ := labProvide(t, victim, lease)
	seen := sim.Watch(t, labOpen(t, watching, quick), ib.ServiceQuery{ID: labStore.ID, Interval: 500 * time.Millisecond})

	awaitSet := func(what string, shows func([]ib.WatchedProvider) bool) {
		lab.Await(t, "the watch to have "+what, func() bool {
			news := seen.Look()
			require.Empty(t, news.Removed, what)
			return len(news.Providers) == 3 && shows(news.Providers)
		})
	}
	// whole waits until the watch lists a value that is given only now, and so has read this SA's table.
	beacon := sim.Must(leaving.RegisterService(t.Context(), lasting))(t)
	whole := func(after string) {
		for _, node := range []int{leaver, victim, unplugged} {
			labAwaitSlowly(t, "the providers to be back after "+after, func() bool { return len(labStores(t, node)) == 1 })
		}
		labAwaitSlowly(t, "a stamped marker after "+after, func() bool {
			markers := lab.Services(t, watching)
			return len(markers) == 1 && markers[0].Record.Uint(t, "ServiceData64.1") != 0
		})
		for range 2 { // the second is read beside the new stamp
			lasting.Data32[0]++
			require.NoError(t, beacon.Replace(labPatience(t), lasting))
			awaitSet("all three after "+after, func(all []ib.WatchedProvider) bool {
				return all[0].Service == lasting && !slices.ContainsFunc(all, func(p ib.WatchedProvider) bool { return p.Doubtful || p.NoPath })
			})
		}
	}
	// One provider is stopped through each upset, or all might be back before the watch had missed any.
	outlasts := func(upset string, act func()) {
		killed.Signal(syscall.SIGSTOP)
		act()
		awaitSet("one doubtful after "+upset, func(all []ib.WatchedProvider) bool { return all[1].Doubtful })
		require.Empty(t, labStores(t, victim))
		killed.Signal(syscall.SIGCONT)
		whole(upset)
	}
	whole("the start")
	outlasts("a restart", func() { lab.RestartSM(t) })
	outlasts("a silent restart", func() { lab.RestartSM(t, labSilentSM(t)...) })
	lab.Ctl(t, "sm", "start", strconv.Itoa(watching))
	outlasts("a failover", func() { labFailOverTo(t, watching) })

	reported := func(what string, node int, act func(), shown func(sim.WatchNews) []ib.WatchedProvider) {
		act()
		began := time.Now()
		lab.Await(t, what, func() bool {
			news := shown(seen.Look())
			for _, p := range news {
				require.Equal(t, lab.GID(node), p.GID)
				require.False(t, p.Doubtful, "the SA has forgotten nothing")
			}
			return len(news) > 0
		})
		t.Logf("%s: reported after %v", what, time.Since(began).Round(time.Millisecond))
	}
	removed := func(n sim.WatchNews) []ib.WatchedProvider { return n.Removed }
	reported("an exit", leaver, func() { require.NoError(t, leaving.Close()) }, removed)
	require.Empty(t, labStores(t, leaver))
	reported("a kill, with a lease of "+lease.String(), victim, killed.Kill, removed)
	require.Empty(t, labStores(t, victim))
	reported("a lost link", unplugged, func() { lab.LinkDown(t, unplugged) }, func(n sim.WatchNews) []ib.WatchedProvider { return n.Changed })
	require.True(t, seen.Look().Providers[0].NoPath)
	require.Len(t, labStores(t, unplugged), 1, "the record outlives the link")
}

func TestLabDirectoryMarkerIsSharedAndGoesWithItsLastWatcher(t *testing.T) {
	lab.Require(t)
	lab.HardenedSA(t, labNode)
	provider, runDir := labProvide(t, labNode, ib.DefaultLease)
	var watchers []*lab.Process
	for range 3 {
		p := lab.Start(t, exec.Command(lab.Program(t, "ibsa"), "query", "services", "--watch", "--sm-key", "1", "--port", lab.Port(labNode), "--run-dir", runDir))
		p.Expect(labStore.Name)
		watchers = append(watchers, p)
	}
	for _, p := range watchers {
		require.Len(t, lab.Services(t, labNode), 2, "the service and one marker")
		p.Kill()
	}
	labAwaitSlowly(t, "the marker to go", func() bool { return len(lab.Services(t, labNode)) == 1 })
	require.Len(t, labStores(t, labNode), 1)
	provider.Signal(syscall.SIGTERM)
	require.NoError(t, provider.Wait())
}

func TestLabDirectoryWatchDoubtsWhatAReturningSMHasKept(t *testing.T) {
	const watching, secondSM = 4, "3"
	c, other := labOpen(t, labNode), sim.Store
	other.ID++
	replaced, released := sim.Must(c.RegisterService(t.Context(), sim.Store))(t), sim.Must(c.RegisterService(t.Context(), other))(t)
	seen := sim.Watch(t, labOpen(t, watching), ib.ServiceQuery{Name: sim.Store.Name, Interval: 300 * time.Millisecond, Grace: time.Hour})
	lab.Await(t, "both", func() bool { return len(seen.Look().Providers) == 2 })
	lab.Ctl(t, "sm", "spawn", secondSM, "-p", "10")
	lab.Await(t, "the hand-over", func() bool {
		return sim.Must(c.Port().Attr())(t).SMLID == lab.LID(t, 3) && replaced.State().Status == ib.Restored && released.State().Status == ib.Restored
	})
	labAwaitSlowly(t, "a stamped marker", func() bool {
		markers := lab.Services(t, watching)
		return len(markers) == 1 && markers[0].Record.Uint(t, "ServiceData64.1") != 0
	})
	right := []ib.WatchedProvider{{Provider: ib.Provider{GID: lab.GID(labNode)}}}
	for load := range uint32(3) { // the last is read beside the new stamp, and after the first table of this SM
		right[0].Service = sim.Loaded(1 + load)
		require.NoError(t, replaced.Replace(labPatience(t), right[0].Service))
		lab.Await(t, "the new values", func() bool { return seen.Look().Providers[0].Service == right[0].Service })
	}
	require.NoError(t, released.Close())
	lab.Await(t, "the release", func() bool { return slices.Equal(seen.Look().Providers, right) })

	awaitOnly := func(want []ib.WatchedProvider) {
		lab.Await(t, fmt.Sprint(want), func() bool {
			news := seen.Look()
			require.Empty(t, slices.Concat(news.Added, news.Removed))
			require.Equal(t, right[0].Provider, news.Providers[0].Provider)
			return slices.Equal(news.Providers, want)
		})
	}
	lab.SetFaults(t, labNode, lab.Faults{Class: mad.ClassSA, DropTx: 100}) // its agent cannot put the old records right
	lab.Ctl(t, "sm", "kill", secondSM)
	awaitOnly(doubted(right))
	require.Len(t, lab.Services(t, labNode), 2, "OpenSM has kept both")
	require.Zero(t, labStores(t, labNode)[0].Record.Uint(t, "ServiceData32.1"))
	lab.SetFaults(t, labNode, lab.Faults{})
	awaitOnly(right)
}

// labFailOverTo kills the master SM, and waits for the standby on a node.
func labFailOverTo(t *testing.T, node int) {
	t.Helper()
	lab.KillSM(t)
	t.Cleanup(func() { lab.Ctl(t, "sm", "kill", strconv.Itoa(node)) })
	port := labOpen(t, 0).Port()
	lab.Await(t, "the failover", func() bool { return sim.Must(port.Attr())(t).SMLID == lab.LID(t, node) })
	labAwaitSlowly(t, "the new SA", func() bool { return exec.Command("saquery", "-C", lab.Device(0), "-c").Run() == nil })
}

func TestLabDirectoryWatchSaysThatAHardenedSAIgnoresIt(t *testing.T) {
	sim.Must(labOpen(t, labPeer).RegisterService(t.Context(), sim.Store))(t)
	lab.HardenedSA(t, labNode)
	first := func(c *ib.Client) (set ib.ServiceSet, err error) {
		for set, err = range c.WatchServices(labPatience(t), sim.EverySecond) {
			break
		}
		return set, err
	}
	began := time.Now()
	_, err := first(labOpen(t, labNode))
	require.ErrorIs(t, err, sa.ErrIgnored)
	t.Logf("after %v: %v", time.Since(began).Round(time.Millisecond), err)
	require.Len(t, sim.Must(first(labOpen(t, labNode, ib.WithSMKey(1))))(t).Providers, 1)
	require.Empty(t, lab.Services(t, labNode), "a marker goes with its loop")
}

func TestLabDirectoryOffersOnEveryPort(t *testing.T) {
	lab.Require(t)
	clients := sim.Must(ib.OpenAll(t.Context(), ib.WithRunDir(sim.Must(os.MkdirTemp("/run", "madrigal-"))(t))))(t)
	require.Len(t, clients, lab.Nodes())
	o := sim.Must(ib.OfferService(t.Context(), sim.Store, clients...))(t)
	require.NoError(t, o.Replace(t.Context(), sim.Loaded(7)))
	var found []ib.Provider
	lab.Await(t, "every port", func() bool {
		found = sim.Must(clients[0].ServicesByID(t.Context(), sim.Store.ID))(t)
		return len(found) == len(clients) && !slices.ContainsFunc(found, func(p ib.Provider) bool { return p.Service != sim.Loaded(7) })
	})
	for node := range clients {
		require.EqualValues(t, 7, labStores(t, node)[0].Record.Uint(t, "ServiceData32.1"))
		p := found[slices.IndexFunc(found, func(p ib.Provider) bool { return p.GID == lab.GID(node) })]
		require.Equal(t, lab.LID(t, node), sim.Must(clients[0].PathTo(t.Context(), p))(t).DLID)
	}
	require.NoError(t, o.Close())
	for _, c := range clients {
		require.NoError(t, c.Shutdown(context.Background()))
	}
}
