package ib_test

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// labNoProbes leaves events and the port's state as the only ways to notice a loss.
var labNoProbes = ib.WithProbeInterval(0)

func TestLabRecoveryFromARestart(t *testing.T) {
	lab.Require(t)
	for lostSMPs, name := range []string{"with a quick sweep", "with a sweep that outlasts the first Sets"} {
		t.Run(name, func(t *testing.T) {
			h := labHold(t, labNoProbes)
			require.True(t, h.Stats().Agent.PortEvents)
			lab.Ctl(t, "sm", "kill")
			// OpenSM asks for registrations before it writes the routes, and repeats a lost SMP after 200 ms.
			lab.SetFaults(t, 0, lab.Faults{Class: mad.ClassDirectedSMP, Attr: mad.AttrLinearForwardingTable, DropTxNext: lostSMPs})
			traffic := h.recovers(labEventBound(), func() { labSpawnSM(t) })
			lid := lab.LID(t, labNode)
			counted := traffic.withoutEarlySets(lid)
			assert.Equal(t, labWrites{Sets: [3]int{1, 1, 1}}, counted.writes(lid))
			if labStrict && lostSMPs > 0 {
				assert.Less(t, len(counted), len(traffic), "no Set came during the sweep")
			}
			h.verify()
		})
	}
}

// labFailOver has a standby SM on labPeer take over, on adapters that raise no SM_CHANGE.
func labFailOver(t *testing.T, bound time.Duration, standbyArgs ...string) {
	t.Helper()
	lab.SuppressSMChange(t)
	standby := fmt.Sprint(labPeer)
	lab.Ctl(t, append([]string{"sm", "start", standby}, standbyArgs...)...)
	h := labHold(t, labNoProbes)
	lab.KillSM(t)
	t.Cleanup(func() { lab.Ctl(t, "sm", "kill", standby) })
	h.recovers(bound, func() {})
	require.Equal(t, lab.LID(t, labPeer), sim.Must(h.Port().Attr())(t).SMLID)
	h.verify()
	require.Zero(t, labRecords(t, labNode), "the releases must reach the new SM")
}

func TestLabRecoveryFromAFailoverWithoutSMChange(t *testing.T) {
	lab.Require(t)
	labFailOver(t, labEventBound())
}

func TestLabField07RecoveryFromAFailoverWithNoEventAtAll(t *testing.T) {
	lab.Require(t)
	labFailOver(t, time.Minute, labSilentSM(t)...)
}

// labFlap takes the link down until the SM has noticed. ClientReregister then arrives before the port is active.
func labFlap(h *labHolder, bound time.Duration) {
	t := h.t
	t.Helper()
	up := lab.LinkDown(t, labNode)
	h.awaitLoss(ib.ErrPortDown)
	assert.NotErrorIs(t, h.Group.State().Err, ib.ErrNoSA)
	labAwaitSlowly(t, "the SM to drop the port", func() bool { return len(lab.Members(t, sim.MGID(1))) == 0 })
	h.recovers(bound, up)
	h.verify()
}

func TestLabField08RecoveryFromALinkFlap(t *testing.T) {
	labFlap(labHold(t, labNoProbes), labEventBound())
}

// The adapter comes back with no LID and no SM LID.
func TestLabField08RecoveryFromUnplugging(t *testing.T) {
	lab.Require(t)
	for waits, name := range []string{"announced", "waiting for the client to let go"} {
		t.Run(name, func(t *testing.T) {
			lab.SetKnob(t, labNode, "removal_waits", waits) // only while no verbs context is open
			h := labHold(t, labNoProbes)
			plug := lab.Unplug(t, labNode)
			h.awaitLoss(ib.ErrPortGone)
			labAwaitSlowly(t, "the SM to drop the port", func() bool { return len(lab.Members(t, sim.MGID(1))) == 0 })
			h.recovers(labEventBound(), plug)
			lab.Await(t, "port events to be live again", func() bool { return h.Stats().Agent.PortEvents })
			h.verify()
		})
	}
}

func TestLabRecoveryFromANewLID(t *testing.T) {
	const file, newLID = "/run/lab/opensm0/guid2lid", ib.LID(40)
	h := labHold(t, labNoProbes)
	require.NotEqual(t, newLID, lab.LID(t, labNode))
	lab.Ctl(t, "sm", "kill")
	lids := sim.Must(os.ReadFile(file))(t)
	t.Cleanup(func() {
		start := lab.KillSM(t)
		assert.NoError(t, os.WriteFile(file, lids, 0o600))
		start()
	})
	guid := lab.GUID(labNode).String()
	moved := regexp.MustCompile(guid+" .*").ReplaceAll(lids, fmt.Appendf(nil, "%s %#04x %#04[2]x", guid, newLID))
	require.NoError(t, os.WriteFile(file, moved, 0o600))

	h.recovers(labEventBound(), func() { labSpawnSM(t, labSilentSM(t)...) }) // LID_CHANGE is the only event
	require.Equal(t, newLID, lab.LID(t, labNode))
	h.verify()
	require.Zero(t, labRecords(t, labNode), "the releases must work from the new LID")
}

func TestLabRecoveryFromASecondRestartHalfWayThrough(t *testing.T) {
	h := labHold(t, labNoProbes)
	lab.SetFaults(t, labNode, lab.Faults{Class: mad.ClassSA, Attr: sa.AttrServiceRecord, DropTx: 100})
	lab.Ctl(t, "sm", "kill")
	labSpawnSM(t)
	h.await(ib.Restored, ib.Lost, ib.Restored)
	lab.Ctl(t, "sm", "kill")
	lab.SetFaults(t, labNode, lab.Faults{})
	h.recovers(labEventBound(), func() { labSpawnSM(t) })
	h.verify()
}

func TestLabRecoveryFromAMinuteWithoutAnSM(t *testing.T) {
	h := labHold(t)
	lab.Ctl(t, "sm", "kill")
	time.Sleep(time.Minute)
	h.awaitLoss(ib.ErrNoSA)
	assert.NotErrorIs(t, h.Group.State().Err, ib.ErrPortDown)
	h.recovers(labEventBound(), func() { labSpawnSM(t) })
	h.verify()
}

func TestLabField07RecoveryFromASilentRestartWithTheDefaults(t *testing.T) {
	h := labHold(t)
	killed := time.Now()
	lab.Ctl(t, "sm", "kill")
	t.Cleanup(func() { lab.RestartSM(t) })
	h.recovers(time.Minute, func() { labSpawnSM(t, labSilentSM(t)...) })
	assert.Less(t, time.Since(killed), time.Minute)
	assert.NotZero(t, h.Stats().Agent.Probes)
	h.verify()
}

func TestLabRecoveryOfANonMemberWaitsForItsCreator(t *testing.T) {
	const cutOff, bound, maxRequests = 20 * time.Second, 20 * time.Second, 12
	creator := sim.Must(labOpen(t, labPeer).Join(t.Context(), sim.Creatable(1)))(t)
	h, squatter := labHoldIn(t, ib.Group{MGID: sim.MGID(1), State: ib.NonMember}), labOpen(t, labBystander)
	oldMLID := h.Group.State().MLID

	lab.Ctl(t, "sm", "kill")
	up := lab.LinkDown(t, labPeer)
	labSpawnSM(t)
	h.await(ib.Lost, ib.Restored, ib.Restored)
	require.Equal(t, oldMLID, sim.Must(squatter.Join(t.Context(), sim.Creatable(2)))(t).State().MLID)
	time.Sleep(cutOff)
	require.ErrorIs(t, h.Group.State().Err, ib.ErrNoGroup)
	up()
	h.await(ib.Restored, ib.Restored, ib.Restored)

	traffic := h.wire.take()
	joined := func(node int) time.Time {
		granted := traffic.answers(lab.LID(t, node)).where(func(p labPacket) bool {
			return p.Attr == sa.AttrMCMemberRecord && p.Status == 0
		})
		require.NotEmpty(t, granted)
		return granted[0].Time
	}
	took := joined(labNode).Sub(joined(labPeer))
	// Count from the SA's first answer. The number of earlier requests depends on how long OpenSM's first sweep takes.
	lid := lab.LID(t, labNode)
	firstAnswer := traffic.answers(lid)[0]
	all := traffic.requests(lid).where(func(p labPacket) bool { return p.TID == firstAnswer.TID || p.Time.After(firstAnswer.Time) })
	// The service and the subscription have their own Sets and probes. ClassPortInfo counts, even the kernel's.
	forGroup := all.where(func(p labPacket) bool { return p.Attr == sa.AttrMCMemberRecord || p.Attr == mad.AttrClassPortInfo })
	t.Logf("joined %v after the creator (bound %v), with %d requests (bound %d); %d with the service's and the subscription's",
		took.Round(time.Millisecond), bound, len(forGroup), maxRequests, len(all))
	assert.Less(t, took, bound)
	assert.LessOrEqual(t, len(forGroup), maxRequests)

	state := h.Group.State()
	assert.Equal(t, creator.State().MLID, state.MLID)
	assert.Equal(t, oldMLID, state.Old.MLID)
	assert.True(t, state.MustReattach())
	assert.EqualValues(t, ib.NonMember, lab.JoinState(t, labNode, sim.MGID(1)))
	require.NoError(t, squatter.Close())
	h.verify()
}

func TestLabRecoveryFromANeedlessReregisterDisturbsNothing(t *testing.T) {
	h := labHold(t, labNoProbes)
	lab.Event(t, labNode, "client_reregister")
	lab.Await(t, "the handles to be restored", func() bool {
		require.EqualValues(t, ib.FullMember, lab.JoinState(t, labNode, sim.MGID(1)))
		return h.Statuses() == [3]ib.Status{ib.Restored, ib.Restored, ib.Restored}
	})
	lid := lab.LID(t, labNode)
	assert.Equal(t, labWrites{Sets: [3]int{1, 1, 1}}, h.wire.take().withoutEarlySets(lid).writes(lid))
	assert.False(t, h.Group.State().Changed())
	// The port is the only member, so any moment without it would have ended the group.
	assert.NotContains(t, h.verify(), labDeleted(1))
}

func TestLabField12RecoveryOf500GroupsTakesOneSetEach(t *testing.T) {
	const groups, window = 500, 16
	wire, c, lid := labTap(t), labOpen(t, labNode, labNoProbes), lab.LID(t, labNode)
	held, errs := make([]*ib.Membership, groups), make([]error, groups)
	labAtOnce(groups, func(n int) { held[n], errs[n] = c.Join(labPatience(t), sim.Creatable(n)) })
	require.NoError(t, errors.Join(errs...))
	wire.take()
	timeouts := c.Stats().Agent.Timeouts

	lab.Ctl(t, "sm", "kill")
	labSpawnSM(t)
	for _, m := range held {
		lab.Await(t, "a group to be restored", func() bool { return m.State().Status == ib.Restored })
	}
	traffic := wire.take().withoutEarlySets(lid).where(func(p labPacket) bool { return p.Attr == sa.AttrMCMemberRecord })
	requests, answers := traffic.requests(lid), traffic.answers(lid)
	sets, mlids := map[ib.GID]int{}, map[ib.GID]ib.LID{}
	for _, p := range requests {
		require.Equal(t, mad.MethodSet, p.Method)
		sets[p.mgid()]++
	}
	for _, m := range lab.Memberships(t, labNode) {
		mlids[m.MGID] = m.MLID
	}
	for n, m := range held {
		require.Contains(t, sets, sim.MGID(n))
		require.Equal(t, mlids[sim.MGID(n)], m.State().MLID)
	}
	// A host so busy that OpenSM stands still for a quarter of a second makes the agent resend, as it should.
	resent := len(requests) - groups
	require.LessOrEqual(t, resent, int(c.Stats().Agent.Timeouts-timeouts), "only a time-out may cost a second Set")
	if labStrict {
		require.Zero(t, resent)
	}

	inFlight, most := 0, 0
	for _, p := range traffic {
		if p.Kind == snoop.Sent && p.Method.IsResponse() {
			inFlight--
		} else if p.Kind == snoop.Sent {
			inFlight++
		}
		most = max(most, inFlight)
	}
	t.Logf("%d Sets in %v, at most %d in flight", len(requests), answers[len(answers)-1].Time.Sub(requests[0].Time).Round(time.Millisecond), most)
	assert.Greater(t, most, 1, "one at a time takes minutes on a large subnet")
	assert.LessOrEqual(t, most, window+resent)

	require.NoError(t, c.Close())
	require.Empty(t, labGroups(t))
}

func TestLabField09RecoveryOfASubscriptionThatAloneWasDropped(t *testing.T) {
	h := labHold(t, ib.WithProbeInterval(300*time.Millisecond))
	// OpenSM removes a subscription for whoever on the port repeats its fields.
	record := sa.InformInfoRecord{SubscriberGID: lab.GID(labNode)}
	require.NoError(t, h.SA().Get(t.Context(), &record))
	info := record.InformInfo
	info.Subscribe, info.QPN = false, 1
	require.NoError(t, h.SA().Set(t.Context(), &info))

	h.await(ib.Held, ib.Held, ib.Restored)
	subscription := [3]int{2: 1}
	assert.Equal(t, labWrites{Sets: subscription, Deletes: subscription}, h.wire.take().writes(lab.LID(t, labNode)))
	h.verify()
}

func TestLabRecoveryWithoutUverbs(t *testing.T) {
	lab.Require(t)
	for _, port := range sim.Must(umad.Ports())(t) {
		if path := port.EventsPath; port.Name() == lab.Port(labNode) {
			require.NoError(t, os.Rename(path, path+".hidden"))
			t.Cleanup(func() { assert.NoError(t, os.Rename(path+".hidden", path)) })
		}
	}
	hold := func(t *testing.T, probes ib.Option) *labHolder {
		h := labHold(t, probes)
		require.False(t, h.Stats().Agent.PortEvents)
		require.Contains(t, h.Stats().Agent.NoPortEvents, "uverbs")
		return h
	}
	t.Run("a probe finds a restart", func(t *testing.T) {
		h := hold(t, ib.WithProbeInterval(time.Second))
		lab.Ctl(t, "sm", "kill")
		h.recovers(time.Minute, func() { labSpawnSM(t) })
		h.verify()
	})
	t.Run("sysfs shows a link flap", func(t *testing.T) { labFlap(hold(t, labNoProbes), time.Minute) })
}
