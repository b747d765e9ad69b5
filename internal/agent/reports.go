package agent

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

const (
	// NoticeSize is the length of a Notice on the wire.
	NoticeSize = 80
	// twinWindow is how far apart two subscriptions' Reports of one notice can arrive: OpenSM resends for 0.6 s.
	twinWindow = time.Second
	maxTwins   = 256
)

// errDeaf is a failure on this host, such as a want of descriptors, which says nothing of the SA.
var errDeaf = errors.New("cannot receive Reports")

// A Report is a notice as the SA sent it. The SA repeats one whose answer it missed, with the same TID; the
// Listener gets every copy, so that it can tell them across a change of agent too.
type Report struct {
	TID    uint64
	Notice [NoticeSize]byte
}

// reports is the port's one receiver of Reports.
type reports struct {
	transport mad.Transport
	// lingering has the time until which each trap's ended overlap may still show; lingerUntil is the latest.
	lingering   map[uint16]moment
	lingerUntil moment
	// twins are the recent notices that two subscriptions may each have reported.
	twins []twin
}

type twin struct {
	Report
	at      moment
	paired  bool
	pairTID uint64
}

// openReports comes before every subscription, so that no Report goes unanswered.
func (a *Agent) openReports() error {
	if a.reports.transport != nil {
		return nil
	}
	t, err := a.port.Register(mad.Agent{Class: mad.ClassSA, ClassVersion: sa.ClassVersion, Methods: []mad.Method{mad.MethodReport}})
	switch {
	case errors.Is(err, ErrHeldByFrozen):
		return reword(ErrHeldByFrozen.Error(), err)
	case isBlocked(err):
		return reword("a program that does not share this agent receives the port's Reports; end it, or give both one run directory", err)
	case errors.Is(err, mad.ErrPortGone), errors.Is(err, mad.ErrPortDown), errors.Is(err, mad.ErrClosed), errors.Is(err, ErrSuperseded):
		return err // every request meets these, so they are an outage
	case err != nil:
		return fmt.Errorf("%w: %w", errDeaf, Cause(err))
	}
	a.reports.transport = t
	a.running.Go(func() { a.receiveReports(t) })
	return nil
}

func (a *Agent) closeReports() {
	if t := a.reports.transport; t != nil {
		a.reports.transport = nil
		_ = t.Close()
	}
}

func (a *Agent) receiveReports(t mad.Transport) {
	var p mad.Packet
	for {
		p.Data = p.Data[:0]
		if err := t.Recv(a.ctx, &p); err != nil {
			if len(p.Data) >= mad.HeaderSize && a.ctx.Err() == nil {
				continue // about one MAD only
			}
			a.reportsFailed(t, err)
			return
		}
		var h mad.Header
		if h.Decode(p.Data) != nil || h.Method != mad.MethodReport || h.Attr != mad.AttrNotice || len(p.Data) < sa.DataOffset+NoticeSize {
			continue
		}
		r := Report{TID: h.TID, Notice: [NoticeSize]byte(p.Data[sa.DataOffset:])}
		h.Method, p.ReplyWithin = mad.MethodReportResp, 0
		_ = h.Encode(p.Data)
		_ = t.Send(a.ctx, &p) // if this fails, the SA asks again
		a.fanOut(r)
	}
}

func (a *Agent) reportsFailed(t mad.Transport, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed || a.reports.transport != t {
		return
	}
	a.closeReports()
	a.loseAll(Inform, AsFault(fmt.Errorf("%w: %w", errDeaf, Cause(err))))
}

func (a *Agent) fanOut(r Report) {
	var n sa.Notice
	_ = n.Decode(r.Notice[:])
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed || !n.IsGeneric {
		return
	}
	a.stats.Reports++
	specific := a.informs[n.Trap]
	if n.Trap == AllTraps {
		specific = nil
	}
	if a.reports.isTwin(r, &n, a.now(), a.overlaps(n.Trap)) {
		return
	}
	for _, e := range [...]*entry{specific, a.informs[AllTraps]} {
		if e == nil {
			continue
		}
		for _, h := range e.holds {
			if session := h.client.session; session != nil && h.claimed {
				session.listener.Reported(h.serial, r)
			}
		}
	}
	if mgid, ok := n.SubjectGID(); ok && n.Trap == sa.TrapGroupCreated {
		if e := a.entries[Key{Multicast, mgid}]; e != nil && e.tries > 0 {
			// Every waiting node hears this at once.
			e.retryAt = min(e.retryAt, a.now()+between(0, a.spread))
			a.review(e)
		}
	}
}

// isTwin reports whether r is the second subscription's Report of a notice that has been passed on.
func (rs *reports) isTwin(r Report, n *sa.Notice, now moment, overlap bool) bool {
	rs.twins = slices.DeleteFunc(rs.twins, func(t twin) bool { return now-t.at > twinWindow })
	for _, t := range rs.twins {
		if t.Notice == r.Notice && (t.TID == r.TID || t.paired && t.pairTID == r.TID) {
			return t.TID != r.TID
		}
	}
	subject, hasSubject := n.SubjectGID()
	for i := range rs.twins {
		t := &rs.twins[i]
		if t.paired {
			continue
		}
		if t.Notice == r.Notice {
			t.paired, t.pairTID = true, r.TID
			return true
		}
		// After other news of its subject, an equal notice is a new event.
		var earlier sa.Notice
		_ = earlier.Decode(t.Notice[:])
		if s, ok := earlier.SubjectGID(); ok && hasSubject && s == subject {
			t.paired, t.pairTID = true, t.TID
		}
	}
	if overlap && len(rs.twins) < maxTwins {
		rs.twins = append(rs.twins, twin{Report: r, at: now})
	}
	return false
}
