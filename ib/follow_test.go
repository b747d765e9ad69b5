package ib_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// A scriptedQP notes the calls that succeed.
type scriptedQP struct {
	mu       sync.Mutex
	calls    []string
	refusals map[string]error // by verb
	ended    chan error
}

func followWith(ctx context.Context, m *ib.Membership, refusals map[string]error) *scriptedQP {
	qp := &scriptedQP{refusals: refusals, ended: make(chan error, 1)}
	go func() { qp.ended <- m.Follow(ctx, qp) }()
	sim.Pass(0)
	return qp
}

func (q *scriptedQP) call(verb string, mlid ib.LID) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.refusals[verb] == nil {
		q.calls = append(q.calls, fmt.Sprint(verb, " ", mlid))
	}
	return q.refusals[verb]
}

func (q *scriptedQP) Configure(g ib.GroupInfo) error     { return q.call("configure", g.MLID) }
func (q *scriptedQP) Attach(_ ib.GID, mlid ib.LID) error { return q.call("attach", mlid) }
func (q *scriptedQP) Detach(_ ib.GID, mlid ib.LID) error { return q.call("detach", mlid) }

func (q *scriptedQP) refuse(refusals map[string]error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.refusals = refusals
}

// news returns the calls since the last time.
func (q *scriptedQP) news() []string {
	q.mu.Lock()
	defer q.mu.Unlock()
	calls := slices.Clone(q.calls)
	q.calls = nil
	return calls
}

// remake restarts the SM, and has node 2 make group 1 anew, after so many others, before node 1 is back.
func remake(w *sim.World, others int, params ib.GroupParams) {
	w.SetLink(1, false)
	w.RestartSM()
	peer := w.Start(2, ib.WithoutSharing())
	for n := range others {
		sim.Must(peer.Join(w.T.Context(), sim.Creatable(100+n)))(w.T)
	}
	sim.Must(peer.Join(w.T.Context(), ib.Group{MGID: sim.MGID(1), Create: &params}))(w.T)
	w.SetLink(1, true)
	sim.Pass(5 * time.Second)
}

var anyParams = ib.Group{MGID: sim.MGID(1), Create: &ib.GroupParams{}}

func TestFollowDetachesBeforeItAttachesToANewMLID(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		m := sim.Must(w.Start(1).Join(t.Context(), anyParams))(t)
		qp := followWith(t.Context(), m, nil)
		assert.Equal(t, []string{"configure 0xc001", "attach 0xc001"}, qp.news())
		remake(w, 1, ib.GroupParams{})
		assert.Equal(t, []string{"detach 0xc001", "configure 0xc002", "attach 0xc002"}, qp.news())
		require.NoError(t, m.Close())
		assert.ErrorIs(t, <-qp.ended, ib.ErrClosed)
		assert.Equal(t, []string{"detach 0xc002"}, qp.news())
	})
}

func TestFollowOnlyConfiguresForANewQKey(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		m := sim.Must(w.Start(1).Join(t.Context(), anyParams))(t)
		qp := followWith(t.Context(), m, nil)
		qp.news()
		remake(w, 0, ib.GroupParams{QKey: 7})
		require.EqualValues(t, 7, m.State().QKey)
		assert.Equal(t, []string{"configure 0xc001"}, qp.news())
	})
}

func TestARestorationThatChangesNothingAsksNothing(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		m := sim.Must(w.Start(1).Join(t.Context(), sim.Creatable(1)))(t)
		qp := followWith(t.Context(), m, nil)
		qp.news()
		go func() {
			for u, err := range m.Updates(t.Context()) {
				assert.False(t, err == nil && (u.Changed() || u.MustReattach()), "%+v", u)
			}
		}()
		for _, outage := range []struct{ begin, end func() }{
			{w.StopSM, func() { w.RestartSM() }},
			{w.StopSM, func() { w.StartSM(3) }},
			{func() { w.SetLink(1, false) }, func() { w.SetLink(1, true) }},
		} {
			outage.begin()
			sim.Pass(5 * time.Minute)
			require.Equal(t, ib.Lost, m.State().Status)
			outage.end()
			sim.Pass(time.Minute)
			require.Equal(t, ib.Restored, m.State().Status)
			assert.False(t, m.State().Changed())
			assert.Empty(t, qp.news())
		}
	})
}

func TestAChangeIsNotAskedForAgainAtTheNextRestoration(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		m := sim.Must(w.Start(1).Join(t.Context(), anyParams))(t)
		qp := followWith(t.Context(), m, nil)
		remake(w, 1, ib.GroupParams{})
		require.True(t, m.State().MustReattach())
		qp.news()
		w.SetLink(1, false)
		sim.Pass(time.Second)
		w.SetLink(1, true)
		sim.Pass(5 * time.Second)
		require.Equal(t, ib.Restored, m.State().Status)
		assert.False(t, m.State().Changed())
		assert.Empty(t, qp.news())
	})
}

func TestFollowAttachesOnlyMembersThatReceive(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
		for state, calls := range map[ib.JoinState]int{ib.FullMember: 2, ib.NonMember: 2, ib.SendOnlyNonMember: 1, ib.SendOnlyFullMember: 1} {
			m := sim.Must(c.Join(t.Context(), ib.Group{MGID: sim.MGID(1), State: state}))(t)
			assert.Equal(t, state, m.JoinState())
			assert.Len(t, followWith(t.Context(), m, nil).news(), calls, "%v", state)
		}
	})
}

func TestFollowTriesARefusedAttachWithTheLatestMLID(t *testing.T) {
	for _, refusal := range []error{syscall.EINVAL, errors.New("a binding's own words")} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			m := sim.Must(w.Start(1).Join(t.Context(), anyParams))(t)
			qp := followWith(t.Context(), m, map[string]error{"attach": refusal})
			remake(w, 1, ib.GroupParams{})
			qp.refuse(nil)
			sim.Pass(250 * time.Millisecond)
			assert.Equal(t, []string{"configure 0xc001", "configure 0xc002", "attach 0xc002"}, qp.news())
		})
	}
}

func TestFollowEndsAndSaysWhy(t *testing.T) {
	type scene struct {
		*sim.World
		m      *ib.Membership
		cancel func()
	}
	einval := map[string]error{"attach": syscall.EINVAL}
	for name, c := range map[string]struct {
		refusals map[string]error
		act      func(scene)
		want     error
		seconds  time.Duration
		calls    int
	}{
		"cancelled":               {nil, func(s scene) { s.cancel() }, context.Canceled, 0, 3},
		"unplugged":               {nil, func(s scene) { s.Unplug(1) }, ib.ErrPortGone, 0, 3},
		"cannot configure":        {map[string]error{"configure": syscall.EPERM}, func(scene) {}, syscall.EPERM, 0, 0},
		"cannot attach":           {map[string]error{"attach": syscall.ENOMEM}, func(scene) {}, syscall.ENOMEM, 0, 1},
		"cannot detach":           {map[string]error{"detach": syscall.EIO}, func(s scene) { s.cancel() }, syscall.EIO, 0, 2},
		"refused for good":        {einval, func(scene) {}, syscall.EINVAL, 30, 1},
		"cancelled while refused": {einval, func(s scene) { s.cancel() }, context.Canceled, 0, 1},
		"released while refused":  {einval, func(s scene) { _ = s.m.Close() }, ib.ErrClosed, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
				m := sim.Must(w.Start(1).Join(t.Context(), sim.Creatable(1)))(t)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				start := time.Now()
				qp := followWith(ctx, m, c.refusals)
				c.act(scene{w, m, cancel})
				err := <-qp.ended
				assert.ErrorIs(t, err, c.want)
				assert.Regexp(t, `^follow [^:]*ff12:1234:ffff::1 on sim1:1: `, err.Error())
				assert.Equal(t, c.seconds, time.Since(start)/time.Second)
				assert.Len(t, qp.news(), c.calls)
			})
		})
	}
}

// A stalledQP keeps Follow from running, as the suspension of its process would.
type stalledQP struct {
	scriptedQP
	resume chan struct{}
}

func (q *stalledQP) Attach(mgid ib.GID, mlid ib.LID) error {
	<-q.resume
	return q.scriptedQP.Attach(mgid, mlid)
}

func TestFollowTellsOfAnUnpluggingThatItSleptThrough(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		m := sim.Must(w.Start(1).Join(t.Context(), sim.Creatable(1)))(t)
		for range 2 {
			qp, ended := &stalledQP{resume: make(chan struct{})}, make(chan error, 1)
			go func() { ended <- m.Follow(t.Context(), qp) }()
			sim.Pass(time.Second)
			w.Unplug(1)
			sim.Pass(time.Second)
			w.Plug(1)
			sim.Pass(time.Minute)
			require.Equal(t, ib.Restored, m.State().Status)
			close(qp.resume)
			sim.Pass(time.Second)
			require.Len(t, ended, 1)
			err := <-ended
			require.ErrorIs(t, err, ib.ErrPortGone)
			require.ErrorContains(t, err, "make a new queue pair")
			require.Equal(t, []string{"configure 0xc001", "attach 0xc001", "detach 0xc001"}, qp.news())
		}
	})
}

func TestFollowRefusesWhatCouldNeverWork(t *testing.T) {
	assert.ErrorIs(t, new(ib.Membership).Follow(t.Context(), nil), ib.ErrInvalid)
	assert.ErrorIs(t, new(ib.Membership).Follow(t.Context(), new(scriptedQP)), ib.ErrClosed)
	assert.Nil(t, new(ib.Membership).Port())
}
