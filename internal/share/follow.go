package share

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

const (
	// firstLook ends with a beat. Go's runtime wakes for a deadline even after it was put off, and the two then share a wake-up.
	firstLook = 2 * beatInterval
	// A member that was itself stopped finds its deadline gone, so it listens this much longer before it judges.
	secondLook = takeoverTime - firstLook
)

// A remoteLink leads to an agent in another process.
type remoteLink struct {
	out   *outbox
	holds int
}

func (l *remoteLink) Hold(serial uint64, w agent.Wish, last agent.State) {
	l.holds++
	l.out.allow(l.holds)
	l.out.send(&frame{verb: verbHold, serial: serial, wish: w, state: last})
}

func (l *remoteLink) Synced()               { l.out.send(&frame{verb: verbSynced}) }
func (l *remoteLink) Release(serial uint64) { l.out.send(&frame{verb: verbRelease, serial: serial}) }
func (l *remoteLink) askStatus()            { l.out.send(&frame{verb: verbStatus}) }

// follow is a member of an epoch until the connection ends. followed is false if the owner never took it in, for
// which it has the time of grace.
func (m *Member) follow(number uint64, grace time.Duration) (followed bool, err error) {
	conn, err := m.cfg.Folder.Dial(numbered(socketPrefix, number))
	if err != nil {
		return false, nil // the owner is starting, or dying
	}
	out := &outbox{conn: conn}
	defer out.close()
	defer context.AfterFunc(m.ctx, conn.Close)()
	in := frameReader{conn: conn, limit: maxOwnerFrame}
	patience := grace - secondLook
	in.beforeRead = func() { _ = conn.SetReadDeadline(time.Now().Add(patience)) }
	in.afterRead = func() { m.keepFences(conn.Passed()) }
	m.mark(true) // descriptors on their way to us count too
	out.send(&frame{verb: verbHello, version: protocolVersion, secret: m.secret})

	var f frame
	var listing Status
	for m.claimed == nil {
		err := in.next(&f)
		if timedOut := errors.Is(err, os.ErrDeadlineExceeded); timedOut && patience != secondLook {
			patience = secondLook
			continue
		} else if timedOut {
			m.log.Warn("the port's agent is silent; taking over", "epoch", number)
			m.suspect = number
		}
		if patience = firstLook; errors.Is(err, errBadFrame) {
			return followed, runDirError(fmt.Errorf("the port's agent sent a %w", err))
		} else if err != nil {
			break
		}
		switch {
		case f.verb == verbRefuse:
			return followed, f.state.Fault
		case followed:
			m.hear(&f, &listing)
		case f.verb != verbWelcome || f.version != protocolVersion:
			return false, runDirError(fmt.Errorf("the port's agent does not speak protocol %d: %w", protocolVersion, errors.ErrUnsupported))
		default:
			followed, m.last, m.slowStarts = true, number, 0
			m.dropEstate()
			m.attach(&remoteLink{out: out}, nil)
			defer m.detach()
		}
	}
	return followed, nil
}

func (m *Member) keepFences(passed []rundir.Fence) {
	if len(passed) == 0 {
		return
	}
	for _, f := range m.fences {
		f.Close()
	}
	m.fences = passed
}

func (m *Member) hear(f *frame, listing *Status) {
	switch f.verb {
	case verbChanged:
		m.Changed(f.serial, f.state)
	case verbReleased:
		m.Released(f.serial)
	case verbReported:
		m.Reported(f.serial, f.report)
	case verbClient:
		listing.Clients = append(listing.Clients, *f.client)
	case verbRow:
		listing.Rows = append(listing.Rows, agent.Row{Wish: f.wish, State: f.state, Holders: f.holders})
	case verbStatusEnd:
		listing.Stats = *f.stats
		m.listed(*listing)
		*listing = Status{}
	case verbBeat:
		m.mu.Lock()
		m.lastBeat = *f.stats
		m.mu.Unlock()
		_ = m.ensureLock() // tried again at the next beat
		// The first beat brings the transports. The owner notices when our connection closes.
		if m.usurp && m.claim(m.last+1) != nil {
			m.usurp = false
		}
		if !m.usurp {
			m.settle()
		}
	}
}
