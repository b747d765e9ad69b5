package ib

import (
	"context"
	"errors"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/config"
)

// WithoutKernelReferences keeps the port's groups out of the kernel's own count while this Client runs the agent. That
// saves a request for each group that rdma_cm or IPoIB could hold, and lets either side's leave cut off the other.
func WithoutKernelReferences() Option { return func(c *config.Config) { c.NoReferences = true } }

// kernelPort returns the GUID by which the kernel knows a port, or 0 if it is to take no references.
func kernelPort(port mad.Port, cfg *config.Config) (_ mad.GUID, whyNone string) {
	switch {
	case cfg.Port != nil: // simulated
		return 0, ""
	case cfg.NoReferences:
		return 0, "the agent's program uses WithoutKernelReferences"
	}
	attr, _ := port.Attr() // it was read a moment ago
	return attr.GUID, ""
}

// NoteDelete tells the port's agent of a Delete that the SA answered at some time, so that it restores at once what any
// client still holds. record is the *sa.MCMemberRecord of the request, the *sa.ServiceRecord that went, or the
// *sa.InformInfo of an unsubscribe. Other records, and the agent's own Deletes, have no effect. The zero time stands
// for now.
//
// snoop.RepairDeletes calls it for every Delete on the port.
func (c *Client) NoteDelete(ctx context.Context, record sa.Record, at time.Time) error {
	if at.IsZero() {
		at = time.Now()
	}
	if key, parts := kind.RemovedBy(record); parts != 0 {
		if err := c.member.Deleted(ctx, agent.Deletion{Key: key, Parts: parts, At: at}); err != nil {
			return c.opError("repair a delete", err)
		}
	}
	return nil
}

// A broadcastConflict is a ConflictError about an IPoIB group's broadcast group.
type broadcastConflict struct {
	text     string
	conflict *ConflictError
}

func (e broadcastConflict) Error() string { return e.text }
func (e broadcastConflict) Unwrap() error { return e.conflict }

func conflictOf(f *kind.Fault) error {
	conflict := &ConflictError{f.Field, f.Have, f.Want}
	if errors.Is(f, kind.ErrNotLikeBroadcast) {
		return broadcastConflict{f.Text, conflict}
	}
	return conflict
}
