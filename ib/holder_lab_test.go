package ib_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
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

// labStrict demands what only a guest with a processor to itself can keep to.
var labStrict = os.Getenv("LAB_STRICT") != ""

// labEventBound is how soon after the SA's first answer all must be back, where there was an event.
func labEventBound() time.Duration {
	if labStrict {
		return 3 * time.Second
	}
	return 20 * time.Second
}

// A labHolder is a client on labNode that holds a group, a service and a subscription while the subnet is upset.
type labHolder struct {
	*ib.Client
	sim.Trio
	t    *testing.T
	wire *labWire
	// pinger shares the holder's port, and so its way to the SA.
	pinger *sa.Client
}

func labHold(t *testing.T, opts ...ib.Option) *labHolder {
	t.Helper()
	return labHoldIn(t, ib.Group{MGID: sim.MGID(1), Create: &labParams}, opts...)
}

func labHoldIn(t *testing.T, g ib.Group, opts ...ib.Option) *labHolder {
	t.Helper()
	h := &labHolder{t: t, wire: labTap(t), Client: labOpen(t, labNode, opts...), pinger: labDialSA(t, labNode)}
	h.Group = sim.Must(h.Join(t.Context(), g))(t)
	h.Service = sim.Must(h.RegisterService(t.Context(), ib.Service{ID: 0x1000, Name: "metadata"}))(t)
	// Not trap 66, from which the agent would learn of a creator's return.
	h.Subscription = sim.Must(h.RegisterInform(t.Context(), ib.Inform{Trap: sa.TrapGroupDeleted}))(t)
	h.wire.take()
	return h
}

func (h *labHolder) await(want ...ib.Status) {
	h.t.Helper()
	defer func() {
		if h.t.Failed() {
			h.t.Logf("group %+v, service %+v, subscription %+v", h.Group.State().Update, h.Service.State(), h.Subscription.State())
		}
	}()
	lab.Await(h.t, "the handles to change", func() bool { return h.Statuses() == [3]ib.Status(want) })
}

// awaitLoss waits until every handle gives that reason.
func (h *labHolder) awaitLoss(why error) {
	h.t.Helper()
	lab.Await(h.t, "the handles to say: "+why.Error(), func() bool {
		return !slices.ContainsFunc([]ib.Update{h.Group.State().Update, h.Service.State(), h.Subscription.State()},
			func(u ib.Update) bool { return u.Status != ib.Lost || !errors.Is(u.Err, why) })
	})
}

// ping asks until the SA answers, so that its first answer does not wait for the library's first question.
func (h *labHolder) ping(ctx context.Context) {
	const period = 100 * time.Millisecond
	for answered := false; !answered && ctx.Err() == nil; {
		attempt, cancel := context.WithTimeout(ctx, period)
		h.pinger.Reset()
		answered = h.pinger.Do(attempt, &sa.Request{Method: mad.MethodGetTable, Attr: labPingAttr, Attempts: 1}, new(sa.Reply)) == nil
		<-attempt.Done()
		cancel()
	}
}

// recovers runs mend, which brings the SA back within reach, and demands that all three handles are restored within
// bound of its first answer. It returns the traffic since the registrations.
func (h *labHolder) recovers(bound time.Duration, mend func()) labTraffic {
	t := h.t
	t.Helper()
	start := time.Now()
	ctx, stop := context.WithCancel(t.Context())
	var pinging sync.WaitGroup
	pinging.Go(func() { h.ping(ctx) })
	defer pinging.Wait()
	defer stop()
	mend()
	h.await(ib.Restored, ib.Restored, ib.Restored)
	restored := time.Now()

	traffic, lid := h.wire.take(), lab.LID(t, labNode)
	answers := traffic.answers(lid).where(func(p labPacket) bool { return p.Time.After(start) })
	require.NotEmpty(t, answers)
	took := restored.Sub(answers[0].Time)
	t.Logf("restored %v after the SA's first answer (bound %v); %d requests in all",
		took.Round(time.Millisecond), bound, len(traffic.requests(lid)))
	assert.Less(t, took, bound)
	assert.Zero(t, traffic.writes(lid).Deletes, "recovery never deletes")
	return traffic
}

// verify has saquery confirm all three, checks that Reports flow, and releases. It returns the events up to then.
func (h *labHolder) verify() []labNews {
	t := h.t
	t.Helper()
	group := h.Group.State()
	require.Equal(t, labGroupInfo(t, labNode, group.MGID), group.GroupInfo)
	group.Old.MLID = group.MLID
	assert.Equal(t, group.Old, group.GroupInfo, "only the MLID may change")
	services := lab.Services(t, labNode)
	require.Len(t, services, 1)
	assert.Equal(t, "metadata", services[0].Name)
	require.Equal(t, []uint16{sa.TrapGroupDeleted}, lab.Subscriptions(t, labNode))

	const marker = 0xffff
	labBlink(t, labOpen(t, labBystander), marker)
	news := labReadUntil(t, h.Subscription, labDeleted(marker))
	assert.Contains(t, news, labNews{Gap: true})

	require.NoError(t, h.Close())
	return news
}

// labSpawnSM does not wait for the subnet, as that would take processor time from what is being timed.
func labSpawnSM(t *testing.T, args ...string) {
	t.Helper()
	lab.Ctl(t, append([]string{"sm", "spawn", "0"}, args...)...)
}

// labSilentSM returns the arguments of an OpenSM that asks no port to register again.
func labSilentSM(t *testing.T) []string {
	t.Helper()
	return lab.SMOptions(t, "no_clients_rereg TRUE")
}
