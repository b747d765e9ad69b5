package snoop

import (
	"context"
	"errors"
	"time"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// The limits of an Adopter. Each JoinState bit of a process's membership is one adoption.
const (
	MaxAdoptionsPerProcess = 1024
	MaxAdoptions           = 4096
)

// An Adopter holds the groups that other programs join, on their behalf. It is safe for concurrent use.
type Adopter struct {
	repairer *Repairer
	wards    *wards
	since    time.Time
}

// An Adoption is a group that is held for a process.
type Adoption struct {
	// PID is that of the host's namespace. Pass Command through mad.Printable before showing it.
	PID       int
	Command   string
	MGID      mad.GID
	JoinState ib.JoinState
	// Pending says that the agent has yet to make or restore the membership, as when the SA is out of reach.
	Pending bool
}

// An AdopterStatus says what an Adopter holds, and what it may have missed.
type AdopterStatus struct {
	// Adoptions are in order of process and group.
	Adoptions []Adoption
	// Since is when the Adopter started. Joins from before then are unknown.
	Since time.Time
	// Gaps counts the times that joins and leaves may have been missed.
	Gaps uint64
	// Skipped counts the adoptions that were over a limit or that failed, and WhySkipped is the reason for the last.
	Skipped    uint64
	WhySkipped string
}

// AdoptJoins makes the port's agent count programs that know nothing of Madrigal. When the SA accepts a join that a
// process has sent through umad for the client's port, the client holds that group until the process leaves it or ends.
// Then no other holder's leave cuts the process off for more than a moment, its membership is restored after an SM
// restart, and the port leaves the group when the process is killed. So a script that joins and exits loses its group.
//
// The joins of the kernel and of programs that are built on Madrigal are never adopted. Those from before the start, or
// within a Gap, are unknown. The Adopter also does the work of [RepairDeletes].
//
// ctx bounds only the start, whose errors are those of Open. This process must be in the host's PID namespace. The
// others may be in any. Unless there is an error the Adopter owns the client, and closes it.
func AdoptJoins(ctx context.Context, client *ib.Client) (*Adopter, error) {
	if client == nil {
		return nil, &mad.OpError{Op: "snoop", Err: errors.New("there is no client to hold groups with")}
	}
	attr, err := client.Port().Attr()
	if err != nil {
		return nil, err
	}
	if err := canFollowProcesses(); err != nil {
		return nil, &mad.OpError{Op: "adopt joins", Port: client.Port().Name(), Err: err}
	}
	a, joins := &Adopter{wards: newWards(client, followProcess)}, newJoins(attr.GUID)
	// A process's hold ends before its Delete is passed on, or the agent would restore the group for the one that left.
	a.repairer, err = startRepairer(ctx, client, func(e *Event) {
		if m, ok := joins.see(e); ok {
			a.wards.apply(m)
		}
	})
	if err != nil {
		return nil, err
	}
	a.since = time.Now()
	return a, nil
}

// Status returns at once, and sends nothing.
func (a *Adopter) Status() AdopterStatus {
	s := a.wards.status()
	s.Since, s.Gaps = a.since, a.repairer.Stats().Gaps
	return s
}

// Err is as [Repairer.Err].
func (a *Adopter) Err() error { return a.repairer.Err() }

// Close removes the hooks and closes the client, whose error it returns. The port stays in the adopted groups, as it does
// when this process is killed, and their programs go on unprotected. It may be repeated.
func (a *Adopter) Close() error { return errors.Join(a.repairer.Close(), a.wards.close()) }
