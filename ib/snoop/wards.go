package snoop

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// grantPatience is how long a hold may still take to be granted after its process has ended. Only a hold that has reached
// the SA is deleted there.
const grantPatience = time.Minute

// A process is a running program.
type process interface {
	command() string
	// wait returns when the process has ended, or close has been called.
	wait()
	close()
}

// wards are the processes for which a client holds groups.
type wards struct {
	client *ib.Client
	// follow returns os.ErrProcessDone for a process that has ended.
	follow  func(pid int) (process, error)
	running sync.WaitGroup

	mu    sync.Mutex // guards the rest, and every ward and adoption
	byPID map[int]*ward
	// count is that of all adoptions, those included whose process has ended and which still await their grant.
	count      int
	skipped    uint64
	whySkipped string
}

// A ward is in wards.byPID while its process runs and has adoptions.
type ward struct {
	pid       int
	process   process // nil once it has ended
	adoptions map[membership]*adoption
}

// A membership is one JoinState bit of a group, since a process can leave each by itself.
type membership struct {
	mgid  mad.GID
	state ib.JoinState
}

type adoption struct {
	// held is nil until the Join has returned, and giveUp ends that call.
	held   *ib.Membership
	giveUp context.CancelFunc
}

func newWards(client *ib.Client, follow func(int) (process, error)) *wards {
	return &wards{client: client, follow: follow, byPID: map[int]*ward{}}
}

// apply never waits for the SA.
func (ws *wards) apply(m move) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for bit := ib.FullMember; bit <= ib.SendOnlyFullMember; bit <<= 1 {
		key := membership{m.record.MGID, bit}
		switch w := ws.byPID[m.pid]; {
		case m.record.JoinState&bit == 0:
		case m.leaves && w != nil:
			ws.end(w, key)
		case !m.leaves && (w == nil || w.adoptions[key] == nil):
			if err := ws.adopt(m.pid, key, &m.record); err != nil {
				ws.skip(m.pid, key, err)
			}
		}
	}
}

func (ws *wards) skip(pid int, key membership, why error) {
	ws.skipped++
	ws.whySkipped = fmt.Sprintf("group %v of process %d: %v", key.mgid, pid, mad.Cause(why))
}

func (ws *wards) adopt(pid int, key membership, record *sa.MCMemberRecord) error {
	if ws.count >= MaxAdoptions {
		return fmt.Errorf("at most %d adoptions on one port", MaxAdoptions)
	}
	w, err := ws.ward(pid)
	if err != nil {
		return err
	}
	if len(w.adoptions) >= MaxAdoptionsPerProcess {
		return fmt.Errorf("at most %d adoptions for one process", MaxAdoptionsPerProcess)
	}
	ctx, cancel := context.WithCancel(context.Background())
	a, group := &adoption{giveUp: cancel}, groupLike(record, key.state)
	w.adoptions[key] = a
	ws.count++
	if w.process == nil {
		time.AfterFunc(grantPatience, cancel)
	}
	ws.running.Go(func() {
		held, err := ws.client.Join(ctx, group)
		ws.joined(w, key, a, held, err)
	})
	return nil
}

// groupLike asks for a group as the SA has described it, so that the hold changes nothing and can make the group again.
func groupLike(r *sa.MCMemberRecord, state ib.JoinState) ib.Group {
	g := ib.Group{MGID: r.MGID, State: state, Wait: true, OnBehalf: true}
	if state == ib.FullMember || state == ib.SendOnlyFullMember {
		g.Create = &ib.GroupParams{
			QKey: r.QKey, PKey: r.PKey, SL: r.SL, TClass: r.TClass, FlowLabel: r.FlowLabel, HopLimit: r.HopLimit, MTU: r.MTU, Exact: true,
		}
		if r.Rate.Gbps() != 0 { // Join refuses a rate that is newer than this library
			g.Create.Rate = r.Rate
		}
	}
	return g
}

// ward finds a process's ward, or makes it. A process that has ended already gets one too, so that its group is left.
func (ws *wards) ward(pid int) (*ward, error) {
	if w := ws.byPID[pid]; w != nil {
		return w, nil
	}
	w := &ward{pid: pid, adoptions: map[membership]*adoption{}}
	p, err := ws.follow(pid)
	if errors.Is(err, os.ErrProcessDone) {
		return w, nil
	} else if err != nil {
		return nil, err
	}
	w.process, ws.byPID[pid] = p, w
	ws.running.Go(func() {
		p.wait()
		ws.bury(w)
	})
	return w, nil
}

func (ws *wards) joined(w *ward, key membership, a *adoption, held *ib.Membership, err error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	a.held = held
	switch {
	case w.adoptions[key] != a: // the process has left meanwhile
		a.release()
	case w.process == nil:
		ws.end(w, key)
	case err != nil:
		ws.skip(w.pid, key, err)
		ws.end(w, key)
	}
}

// bury releases what was held for a process that has ended. A hold that is not yet granted is released at its grant.
func (ws *wards) bury(w *ward) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.forget(w)
	for key, a := range w.adoptions {
		if a.held != nil {
			ws.end(w, key)
		} else {
			time.AfterFunc(grantPatience, a.giveUp)
		}
	}
}

func (ws *wards) end(w *ward, key membership) {
	if a := w.adoptions[key]; a != nil {
		a.release()
		delete(w.adoptions, key)
		ws.count--
	}
	if len(w.adoptions) == 0 {
		ws.forget(w)
	}
}

func (ws *wards) forget(w *ward) {
	if w.process != nil {
		w.process.close()
		w.process = nil
		delete(ws.byPID, w.pid)
	}
}

// release does not wait for the SA.
func (a *adoption) release() {
	a.giveUp()
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = ib.Leave(ended, a.held) // always takes effect
}

func (ws *wards) status() AdopterStatus {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	s := AdopterStatus{Skipped: ws.skipped, WhySkipped: ws.whySkipped}
	for _, w := range ws.byPID {
		for key, a := range w.adoptions {
			pending := a.held == nil || !a.held.State().Status.Active()
			s.Adoptions = append(s.Adoptions, Adoption{w.pid, w.process.command(), key.mgid, key.state, pending})
		}
	}
	slices.SortFunc(s.Adoptions, func(a, b Adoption) int {
		return cmp.Or(cmp.Compare(a.PID, b.PID), bytes.Compare(a.MGID[:], b.MGID[:]), cmp.Compare(a.JoinState, b.JoinState))
	})
	return s
}

// close must follow the last apply. The client closes first, so that no release can reach the agent after that.
func (ws *wards) close() error {
	err := ws.client.Close()
	ws.mu.Lock()
	for _, w := range ws.byPID {
		ws.forget(w)
	}
	ws.mu.Unlock()
	ws.running.Wait()
	return err
}
