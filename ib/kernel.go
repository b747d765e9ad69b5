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

// WithoutKernelReferences stops the agent from asking the kernel to count the port's groups. By default the kernel
// counts each group that rdma_cm or IPoIB could also use; see [Entry.Protected]. The setting applies only while this
// Client runs the port's agent.
//
// The option saves one request for each such group. In return, a leave by rdma_cm or IPoIB can cut off Madrigal's
// holders, and Madrigal's last release can cut off the kernel's users.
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

// NoteDelete tells the port's agent that a record was deleted. If any client still holds the record, the agent restores
// it at once. Most programs do not call this, but use snoop.RepairDeletes, which calls it for every Delete on the port.
//
// record is the *sa.MCMemberRecord of the Delete request, the *sa.ServiceRecord that was deleted, or the *sa.InformInfo
// of an unsubscribe. Other records have no effect, and nor do the agent's own Deletes. at is when the SA answered the
// Delete, and the zero time stands for now.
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
