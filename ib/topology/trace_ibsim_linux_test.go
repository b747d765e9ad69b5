package topology_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/ibtest"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/topology"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

var ibtracertHop = regexp.MustCompile(`(?m)^\[(\d+)\] -> \w+ port \{(0x\w+)\}\[(\d+)\] lid (\d+)-\d+ "(.*)"$`)

// assertAsIbtracert compares each cable of a way: the port that it leaves, and the GUID, port, LID and name at its end.
func assertAsIbtracert(t *testing.T, theirs string, hops topology.Hops) {
	t.Helper()
	var want, got []string
	for _, m := range ibtracertHop.FindAllStringSubmatch(theirs, -1) {
		want = append(want, strings.Join(m[1:], " "))
	}
	for i, h := range hops[1:] {
		got = append(got, fmt.Sprintf("%d %v %d %d %s", hops[i].Out.Number, h.In.GUID, h.In.Number, h.In.LID, h.Node.Name))
	}
	require.NotEmpty(t, want, theirs)
	assert.Equal(t, want, got)
}

func console(t *testing.T, line string) { lab.Run(t, os.Getenv("SIMFABRIC"), "console", line) }

func TestIbsimTraceAgreesWithIbtracertFor100Pairs(t *testing.T) {
	s := simfabric(t)
	port := s.open(t)
	g := discover(t, port, directly)
	require.Len(t, g.Tiers(), 3)
	hosts, _ := g.Hosts()
	random, lengths := rand.New(rand.NewPCG(1, 0)), map[int]int{}
	for pair := range 100 {
		order := random.Perm(len(hosts))
		from, to := hosts[order[0]].Adapters[0], hosts[order[1]].Adapters[0]
		if pair%10 == 0 {
			to = g.Nodes[random.IntN(len(g.Nodes)-len(hosts))] // a switch
		}
		source, destination := fmt.Sprint(uint16(from.Ports[0].LID)), fmt.Sprint(uint16(to.Ports[0].LID))
		theirs := s.run(t, "ibtracert", source, destination)
		for _, cfg := range bothSources {
			hops, err := topology.Trace(t.Context(), port, source, destination, cfg)
			require.NoError(t, err)
			assertAsIbtracert(t, theirs, hops)
			lengths[len(hops)]++
		}
	}
	t.Log("traces by their number of hops:", lengths)
	assert.NotZero(t, lengths[7], "some go through the third level")
}

func TestIbsimTraceTakesANodesGUID(t *testing.T) {
	port := simfabric(t).open(t)
	const h5 = mad.GUID(0x0002c90300a00000 + 16*5)
	hops, err := topology.Trace(t.Context(), port, "", h5.String(), fromSA)
	require.NoError(t, err)
	assert.Equal(t, "h5", hops[len(hops)-1].Node.Host())
	_, err = topology.Trace(t.Context(), port, "", (h5 + 7).String(), fromSA)
	assert.ErrorIs(t, err, topology.ErrNoNode)
}

func TestIbsimTraceStopsAtASilentSwitch(t *testing.T) {
	s := simfabric(t)
	port := s.open(t)
	whole, err := topology.Trace(t.Context(), port, "", "h900", directly)
	require.NoError(t, err)
	core := whole[3].Node.Name
	console(t, fmt.Sprintf("Error %q 100 %d", core, mad.AttrLinearForwardingTable))
	defer console(t, fmt.Sprintf("Error %q 0", core))
	var hops topology.Hops
	lab.Await(t, "the switch to fall silent", func() bool {
		hops, err = topology.Trace(t.Context(), port, "", whole[6].In.LID.String(), directly)
		return err != nil
	})
	assert.ErrorIs(t, err, mad.ErrTimeout)
	assert.ErrorContains(t, err, "the forwarding table of "+core)
	assert.Equal(t, way(whole[:4]), way(hops))
}

// With a poll of an hour, only OpenSM's traps can bring the changes in time.
func TestIbsimWatchHearsOfACableBetweenSwitches(t *testing.T) {
	s := simfabric(t)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	client, err := (&ibtest.Ibsim{Socket: s.Socket}).Open(ctx, s.Node)
	require.NoError(t, err)
	defer client.Close()
	var story []string
	for u, err := range topology.Watch(ctx, client, topology.WatchConfig{Config: directly, Interval: time.Hour}) {
		require.NoError(t, err)
		story = append(story, texts(u.Changes)...)
		if len(story) == 0 {
			console(t, `Unlink "l3"[20]`)
		} else if len(story) == 1 {
			console(t, `ReLink "l3"[20]`)
		} else if len(u.Graph.Degraded()) == 0 { // the SM may be slow to make it active
			break
		}
	}
	assert.Equal(t, []string{"missing cable l3[20] - s1[4]", "new cable l3[20] - s1[4]"}, story[:2])
}
