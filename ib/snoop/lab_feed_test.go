//go:build linux

package snoop_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func dialSA(t testing.TB, node int) *sa.Client {
	client, err := sa.Dial(openPort(t, node), sa.Config{})
	require.NoError(t, err)
	closeLater(t, client)
	return client
}

func fedCache(t *testing.T, node int, cfg sa.PathCacheConfig) (*sa.PathCache, *snoop.Feed) {
	cache := sa.NewPathCache(dialSA(t, node), cfg)
	closeLater(t, cache)
	feed, err := snoop.FeedPathCache(t.Context(), cache)
	require.NoError(t, err)
	closeLater(t, feed)
	return cache, feed
}

func resolve(t *testing.T, cache *sa.PathCache, node int) sa.PathRecord {
	path, err := cache.ByGID(patient(t), lab.GID(node), mad.DefaultPKey)
	require.NoError(t, err)
	return path
}

func connectBy(t *testing.T, p sa.PathRecord) *lab.Process {
	return cmPeer(t, "connect", p.SGID, p.DGID, p.SLID, p.DLID)
}

// moveLID restarts OpenSM with another LID for a node in its records, and has it tell no other node.
func moveLID(t *testing.T, node int, lid mad.LID) {
	const file = "/run/lab/opensm0/guid2lid"
	lab.Ctl(t, "sm", "stop")
	lids, err := os.ReadFile(file)
	require.NoError(t, err)
	lids = regexp.MustCompile(lab.GUID(node).String()+" .*").ReplaceAll(lids, fmt.Appendf(nil, "%v %#04x %#04[2]x", lab.GUID(node), lid))
	require.NoError(t, os.WriteFile(file, lids, 0o600))
	lab.Ctl(t, append([]string{"sm", "start", "0"}, lab.SMOptions(t, "no_clients_rereg TRUE")...)...)
	require.Equal(t, lid, lab.LID(t, node))
}

// The kernel's CM gives up on a REQ after 70 s, so all the REQs here wait side by side.
func TestLabFeedEvictsOnlyThePathOfAFailedREQ(t *testing.T) {
	lab.Require(t)
	const local, moved, steady, bystander, newLID = 1, 2, 3, 0, 40
	// The first cache uses up its one background query, so that only the failure can correct it.
	cache, feed := fedCache(t, local, sa.PathCacheConfig{RefreshInterval: time.Hour})
	quickCache, quickFeed := fedCache(t, local, sa.PathCacheConfig{})
	otherCache, otherFeed := fedCache(t, steady, sa.PathCacheConfig{})
	stale, good := resolve(t, cache, moved), resolve(t, cache, steady)
	cache.Recheck(sa.PathMatch{DGID: resolve(t, cache, bystander).DGID})
	lab.Await(t, "the background query", func() bool { return cache.Stats().Refreshes == 1 })
	resolve(t, quickCache, moved)
	resolve(t, otherCache, moved)
	events, err := openPort(t, local).Watch()
	require.NoError(t, err)

	moveLID(t, moved, newLID)
	listen(t, moved)
	listen(t, steady)
	quiet, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = events.Next(quiet)
	require.ErrorIs(t, err, context.DeadlineExceeded, "the local port heard nothing")
	require.Equal(t, stale, resolve(t, cache, moved))

	junk := good
	junk.DLID, junk.DGID = deadLID, mad.MustParseGID("fe80::dead")
	failing := []*lab.Process{connectBy(t, stale), connectBy(t, junk)}
	require.NoError(t, connectBy(t, good).Wait())

	t.Log("the first retry corrects the path, long before the REQ fails")
	lab.Await(t, "the recheck", func() bool { return quickCache.Stats().Changed == 1 })
	assert.Zero(t, quickFeed.Stats().FailedREQs)
	assert.EqualValues(t, newLID, resolve(t, quickCache, moved).DLID)
	assert.Equal(t, stale, resolve(t, cache, moved))

	failed := func() uint64 { return min(feed.Stats().FailedREQs, quickFeed.Stats().FailedREQs) }
	for deadline := time.Now().Add(3 * lab.Patience); failed() < 2; time.Sleep(250 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "the REQs never failed")
	}
	for _, peer := range failing {
		peer.Expect("UNREACHABLE")
	}
	stats := feed.Stats()
	assert.Equal(t, []uint64{2, 1, 0}, []uint64{stats.FailedREQs, stats.Unmatched, stats.Gaps})
	assert.GreaterOrEqual(t, stats.RetriedREQs, uint64(2))
	assert.Zero(t, otherFeed.Stats().FailedREQs, "another port's cache is left alone")
	assert.Equal(t, 1, otherCache.Stats().Entries)
	assert.Equal(t, 1, quickCache.Stats().Entries, "the corrected path stays")

	t.Log("that entry alone is gone")
	before := cache.Stats()
	assert.Equal(t, 2, before.Entries)
	assert.Equal(t, good, resolve(t, cache, steady))
	resolve(t, cache, bystander)
	assert.Equal(t, before.Misses, cache.Stats().Misses)
	fresh := resolve(t, cache, moved)
	assert.Equal(t, before.Misses+1, cache.Stats().Misses)
	assert.EqualValues(t, lab.SAQuery(t, "--sgid-to-dgid", fmt.Sprintf("%v-%v", fresh.SGID, fresh.DGID))[0].Uint(t, "dlid"), fresh.DLID)
	require.NoError(t, connectBy(t, fresh).Wait())
}

func TestLabFeedBacksOffWhenTheKernelsSAQueryTimesOut(t *testing.T) {
	lab.Require(t)
	cache, _ := fedCache(t, 1, sa.PathCacheConfig{})
	path := resolve(t, cache, 3)
	lab.PauseSM(t)
	cmPeer(t, "connect", lab.GID(1), lab.GID(3)).Expect("ROUTE_ERROR")
	lab.Await(t, "the cache to hear of it", func() bool { return cache.Stats().SATimeouts > 0 })
	assert.Equal(t, path, resolve(t, cache, 3), "and it keeps serving")
}
