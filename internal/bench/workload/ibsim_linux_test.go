package workload

import (
	"os"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/ibsim"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// hostGID follows simfabric's numbering.
func hostGID(n int) mad.GID {
	return mad.MakeGID(testfabric.DefaultPrefix, mad.GUID(0x0002c90300a00001+16*uint64(n)))
}

// ibsim raises no events, so only the probe can find that the SM has restarted.
func TestIBSimPathsAndRegistrationsOutliveTheSM(t *testing.T) {
	requireIBSim(t)
	const each = 100
	hosts, err := strconv.Atoi(os.Getenv("SIMFABRIC_HOSTS"))
	require.NoError(t, err)
	port, err := ibsim.Open(ibsim.Config{Node: simulatedHost})
	require.NoError(t, err)
	attr, err := port.Attr()
	require.NoError(t, err)
	c := open(t, on(port, realFolder(newRunDir(t))), ib.WithProbeInterval(time.Second))

	resolveAll := func(when string) []mad.LID {
		lids, start := make([]mad.LID, hosts), time.Now()
		var next atomic.Int64
		resolve := func() {
			host := int(next.Add(1)) - 1
			path, err := c.Paths().ByGID(t.Context(), hostGID(host), 0)
			assert.NoError(t, err)
			lids[host] = path.DLID
		}
		inParallel(16, hosts, func() func() { return resolve })
		t.Logf("%d paths %s: %v, and %d misses so far", hosts, when, time.Since(start).Round(time.Microsecond), c.Paths().Stats().Misses)
		return lids
	}
	lids := resolveAll("from OpenSM")
	require.NotContains(t, lids, mad.LID(0))

	var statuses []func() ib.Status
	for n := range each {
		m, r := join(t, c, group(n)), register(t, c, service(n))
		statuses = append(statuses, func() ib.Status { return m.State().Status }, func() ib.Status { return r.State().Status })
	}
	s, err := c.RegisterInform(t.Context(), ib.Inform{Trap: 65})
	require.NoError(t, err)
	statuses = append(statuses, func() ib.Status { return s.State().Status })

	lab.Run(t, os.Getenv("SIMFABRIC"), "sm-stop", "KILL")
	require.Equal(t, lids, resolveAll("with no SM"))
	require.EqualValues(t, hosts, c.Paths().Stats().Misses)
	start := time.Now()
	lab.Run(t, os.Getenv("SIMFABRIC"), "sm-start")
	up := time.Now()
	for _, status := range statuses {
		lab.Await(t, "a registration to be restored", func() bool { return status() == ib.Restored })
	}
	t.Logf("OpenSM took %v to start, and %d registrations were restored %v later",
		up.Sub(start).Round(time.Millisecond), len(statuses), time.Since(up).Round(time.Millisecond))

	// ibsim cuts tables short, so the new SA is asked for each record by itself.
	for n := range each {
		require.NoError(t, c.SA().Get(t.Context(), &sa.MCMemberRecord{MGID: group(n).MGID, PortGID: attr.GID()}))
		require.NoError(t, c.SA().Get(t.Context(), &sa.ServiceRecord{ID: service(n).ID, GID: attr.GID()}))
	}
	require.NoError(t, c.SA().Get(t.Context(), &sa.InformInfoRecord{SubscriberGID: attr.GID()}))
}
