package snoop

import (
	"context"
	"errors"
	"time"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// These are the most adoptions for one process, and for an Adopter in all. Each JoinState bit of a process's membership
// counts as one adoption.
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
	// PID is the process ID in the host's PID namespace. Pass Command through mad.Printable before showing it.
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
	// Skipped counts the adoptions that failed or were over a limit. WhySkipped is the reason for the latest of them.
	Skipped    uint64
	WhySkipped string
}

// AdoptJoins makes the port's agent count programs that do not use Madrigal. When such a process joins a group through
// umad on the port, the Adopter holds that group until the process leaves it or ends. That has three effects:
//
//   - Another program's leave cuts the process off only for a moment.
//   - The membership is restored after an SM restart.
//   - The group is released when the process ends. So a script that joins and exits loses its group.
//
// Joins by the kernel and by Madrigal programs are never adopted. Joins made before the Adopter started, or during a
// Gap, are not seen. The Adopter also does the work of [RepairDeletes].
//
// The Adopter opens a Client of its own, with opts as for [ib.Open]. The calling process must be in the host's PID
// namespace. The adopted processes may be in any. ctx limits only the start, and the errors are those of [Open] and [ib.Open].
func AdoptJoins(ctx context.Context, opts ...ib.Option) (*Adopter, error) {
	if err := canFollowProcesses(); err != nil {
		return nil, &mad.OpError{Op: "adopt joins", Err: err}
	}
	// Closing the client is the only way to end its holds and yet stay in the groups, so it cannot be the caller's.
	client, err := ib.Open(ctx, opts...)
	if err != nil {
		return nil, err
	}
	a, err := startAdopter(ctx, client)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return a, nil
}

func startAdopter(ctx context.Context, client *ib.Client) (*Adopter, error) {
	attr, err := client.Port().Attr()
	if err != nil {
		return nil, err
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

// Status returns the present adoptions and counts. It sends nothing.
func (a *Adopter) Status() AdopterStatus {
	s := a.wards.status()
	s.Since, s.Gaps = a.since, a.repairer.Stats().Gaps
	return s
}

// Err is like [Repairer.Err].
func (a *Adopter) Err() error { return a.repairer.Err() }

// Close stops adopting. The port stays in the adopted groups, but they are no longer counted or restored. The same
// happens if this process is killed. Close may be repeated.
func (a *Adopter) Close() error { return errors.Join(a.repairer.Close(), a.wards.close()) }
