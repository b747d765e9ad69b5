package share

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

const (
	// firstLook ends with a beat. Go's runtime wakes for a deadline even after it was put off, and the two then share a wake-up.
	firstLook = 2 * beatInterval
	// A member that was itself stopped finds its deadline gone, so it listens this much longer before it judges.
	secondLook = takeoverTime - firstLook
)

var errOldOwner = runDirError(fmt.Errorf("the program that runs the port's agent was built with a Madrigal that is too old to share the port "+
	"with this one; rebuild it, or end it: %w", errors.ErrUnsupported))

// A remoteLink leads to an agent in another process.
type remoteLink struct {
	out   *outbox
	holds int
}

func (l *remoteLink) Hold(serial uint64, w kind.Wish, last table.State) {
	l.holds++
	l.out.allow(l.holds)
	l.out.send(&frame{verb: verbHold, serial: serial, wish: w, state: last})
}

func (l *remoteLink) Replace(serial uint64, p table.Proposal) {
	l.out.send(&frame{verb: verbReplace, serial: serial, proposal: p})
}

func (l *remoteLink) Synced()               { l.out.send(&frame{verb: verbSynced}) }
func (l *remoteLink) Release(serial uint64) { l.out.send(&frame{verb: verbRelease, serial: serial}) }
func (l *remoteLink) askStatus()            { l.out.send(&frame{verb: verbStatus}) }

// follow is a member of an epoch until the connection ends. greeted is false if the owner never took it in, for
// which it has the time of grace.
func (e *elector) follow(number uint64, grace time.Duration) (greeted bool, err error) {
	conn, err := e.cfg.Folder.Dial(numbered(socketPrefix, number))
	if outOfDescriptors(err) {
		return false, runDirError(err) // no fault of the owner's
	} else if err != nil {
		return false, nil // the owner is starting, or dying
	}
	out := &outbox{conn: conn}
	defer out.close()
	defer context.AfterFunc(e.ctx, conn.Close)()
	in := frameReader{conn: conn, limit: maxOwnerFrame}
	patience := grace - secondLook
	in.beforeRead = func() { _ = conn.SetReadDeadline(time.Now().Add(patience)) }
	in.afterRead = func() {
		e.followed.keepFences(conn.Passed())
		e.kept.replace(conn.Files())
	}
	e.self.mark(true) // descriptors on their way to us count too
	hello := frame{verb: verbHello, version: protocolVersion, secret: e.self.secret}
	_ = conn.Write(hello.appendTo(nil), nil, e.kept...) // a failure shows in the read

	var f frame
	var listing Status
	for e.claimed == nil {
		err := in.next(&f)
		switch timedOut := errors.Is(err, os.ErrDeadlineExceeded); {
		case timedOut && patience != secondLook:
			patience = secondLook
			continue
		case timedOut:
			e.log.Warn("the port's agent is silent; taking over", "epoch", number)
			e.suspect = number
			return greeted, nil
		case errors.Is(err, errBadFrame):
			return greeted, runDirError(fmt.Errorf("the port's agent sent a %w", err))
		case err != nil:
			return greeted, nil
		case f.verb == verbRefuse:
			return greeted, f.state.Fault
		case greeted:
			e.hear(&f, &listing)
		case f.verb != verbWelcome || f.version != protocolVersion:
			return false, errOldOwner
		default:
			greeted, e.served, e.last, e.slowStarts = true, true, number, 0
			e.dropCarried()
			e.vantage.owners = f.namespace
			e.holds.attach(&remoteLink{out: out}, nil)
			defer e.holds.detach()
		}
		patience = firstLook
	}
	return greeted, nil
}

func (f *followed) keepFences(passed []rundir.Fence) {
	if len(passed) == 0 {
		return
	}
	for _, fence := range f.fences {
		fence.Close()
	}
	f.fences = passed
}

func (e *elector) hear(f *frame, listing *Status) {
	switch f.verb {
	case verbChanged:
		f.state.Expires = f.expires.time()
		e.holds.Changed(f.serial, f.state)
		if e.vantage.callsForTakeover(f.state) {
			e.takeOver()
		}
	case verbReleased:
		e.holds.Released(f.serial)
	case verbReplaced:
		e.holds.Replaced(f.serial, f.proposal.Revision, f.state.Fault)
	case verbReported:
		e.holds.Reported(f.serial, f.report)
	case verbClient:
		listing.Clients = append(listing.Clients, *f.client)
	case verbRow:
		listing.Rows = append(listing.Rows, table.Row{Wish: f.wish, State: f.state, Holders: f.holders, Protection: f.protection})
	case verbStatusEnd:
		listing.Stats = *f.stats
		e.holds.listed(*listing)
		*listing = Status{}
	case verbBeat:
		e.holds.heardBeat(*f.stats)
		_ = e.self.ensureLock() // tried again at the next beat
		if e.usurp {
			e.takeOver()
		}
		if !e.usurp {
			e.settle()
		}
	}
}

// takeOver needs the transports, which the first beat brings. The owner notices when our connection closes.
func (e *elector) takeOver() {
	var err error
	e.claimed, err = claimEpoch(e.cfg.Folder, e.last+1)
	e.usurp = err == nil
}
