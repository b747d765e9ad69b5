package ib_test

import (
	"fmt"
	"os"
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

func TestLabStrangersSMThatHandsBackRevivesNothing(t *testing.T) {
	h := labHold(t, labNoProbes)
	all := sim.Must(h.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
	labAwaitTraps(t, ib.AllTraps)
	awaitMaster := func(node int) {
		recoveries := h.Stats().Agent.Recoveries
		lab.Await(t, fmt.Sprint("the SM of node ", node), func() bool {
			return sim.Must(h.Port().Attr())(t).SMLID == lab.LID(t, node) && h.Stats().Agent.Recoveries > recoveries && h.Group.State().Status.Active()
		})
	}
	peer := fmt.Sprint(labPeer)
	lab.Ctl(t, "sm", "spawn", peer, "-p", "10")
	awaitMaster(labPeer)
	require.NoError(t, h.Service.Close())
	require.NoError(t, all.Close())
	labAwaitTraps(t, sa.TrapGroupDeleted)

	h.wire.take()
	lab.Ctl(t, "sm", "kill", peer)
	awaitMaster(0)
	labAwaitSlowly(t, "only what is held", func() bool { return labRecords(t, labNode) == [3]int{1, 0, 1} })
	deletes := h.wire.take().writes(lab.LID(t, labNode)).Deletes
	assert.Positive(t, deletes[1], "OpenSM had kept the service, or no Delete would have been sent")
}

func TestLabStrangersSAThatIgnoresRequests(t *testing.T) {
	lab.Require(t)
	for name, profile := range map[string]func(testing.TB, int){"hardened": lab.HardenedSA, "mlx4": lab.MLX4Proxy} {
		t.Run(name, func(t *testing.T) {
			profile(t, labNode)
			h := labHold(t, ib.WithProbeInterval(300*time.Millisecond))
			lab.SetFaults(t, labNode, lab.Faults{Class: mad.ClassSA, DropTx: 100})
			h.awaitLoss(mad.ErrTimeout)
			lab.SetFaults(t, labNode, lab.Faults{})
			h.await(ib.Restored, ib.Restored, ib.Restored)

			lab.RestartSM(t, labSilentSM(t)...)
			labAwaitSlowly(t, "every record to be back", func() bool { return labRecords(t, labNode) == [3]int{1, 1, 1} })
			h.await(ib.Restored, ib.Restored, ib.Restored)
			h.verify()
		})
	}
}

// OpenSM must show an untrusted client its own port's records, and only those, for a table to be a probe.
func TestLabStrangersDeleteOfOneRecordIsFoundByATable(t *testing.T) {
	const records, interval = 40, 300 * time.Millisecond
	c, other := labOpen(t, labNode, ib.WithProbeInterval(interval)), labOpen(t, labBystander)
	for n := range records {
		sim.Must(c.Join(t.Context(), sim.Creatable(n)))(t)
		sim.Must(c.RegisterService(t.Context(), ib.Service{ID: uint64(n)}))(t)
	}
	sim.Must(other.Join(t.Context(), sim.Creatable(records-1)))(t)
	sim.Must(other.RegisterService(t.Context(), ib.Service{ID: records - 1}))(t)
	wire, before := labTap(t), c.Stats().Agent.Probes
	require.NoError(t, c.SA().Delete(t.Context(), &sa.MCMemberRecord{MGID: sim.MGID(records - 1), PortGID: lab.GID(labNode), JoinState: ib.FullMember}))
	require.NoError(t, c.SA().Delete(t.Context(), &sa.ServiceRecord{ID: records - 1, GID: lab.GID(labNode), PKey: mad.DefaultPKey}))

	lab.Await(t, "both losses to be found", func() bool { return c.Stats().Agent.Recoveries >= 2 })
	assert.Less(t, c.Stats().Agent.Probes-before, uint64(records), "one record at a time would take twice as many")
	labAwaitSlowly(t, "both to be back", func() bool { return labRecords(t, labNode) == [3]int{records, records, 0} })
	assert.Less(t, wire.take().writes(lab.LID(t, labNode)).Sets[0], records/2, "the others are left alone")
}

func TestLabStrangersSeeAHandOverCostNoSet(t *testing.T) {
	lab.Require(t)
	dir := sim.Must(os.MkdirTemp("/run", "madrigal-"))(t)
	open := func() *ib.Client {
		return sim.Must(ib.Open(t.Context(), ib.WithPort(lab.Port(labNode)), ib.WithRunDir(dir), labNoProbes))(t)
	}
	owner, member := open(), open()
	defer member.Close()
	for n := range 60 {
		sim.Must(labRegister(t.Context(), member, n%2, n))(t)
	}
	resent := owner.Stats().Agent.Timeouts
	wire := labTap(t)
	require.NoError(t, owner.Close())
	lab.Await(t, "a witness of each kind", func() bool { return member.Stats().Owner && member.Stats().Agent.Probes == 2 })
	require.Equal(t, [3]int{30, 30, 0}, labRecords(t, labNode))
	if sets := wire.take().writes(lab.LID(t, labNode)).Sets; resent == 0 {
		assert.Zero(t, sets)
	} else {
		assert.LessOrEqual(t, sets[0]+sets[1], 4*int(resent), "only a Set that was resent is in doubt")
	}
}
