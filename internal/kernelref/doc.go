// Package kernelref takes references in the kernel's own count of a port's multicast holders, through
// /dev/infiniband/rdma_cm, with no privilege and no queue pair.
//
// The kernel sends the SA a Delete when the last of its holders goes, whether that is IPoIB, an rdma_cm program or a
// reference. So while a reference is held no leave of theirs removes the port, and dropping it removes the port only
// if they have all left.
//
// A reference is an rdma_cm ID that has joined one group. It lasts while any process has its channel open, so a Table's
// Files can be passed to other processes, and a later Table there can Adopt them. docs/internals/references.md has the rest.
package kernelref

import (
	"errors"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// UDPQKey is the Q_Key of rdma_cm's UDP port space. The only other that the kernel joins with is the broadcast group's.
const UDPQKey = 0x01234567

// MaxFiles is the most that Files returns.
const MaxFiles = 2 * maxChannels

// maxChannels bounds the channels of a Table, of which each hand-over can add one.
const maxChannels = 4

// ErrRefused is a join that the SA, or the kernel's copy of the group, does not accept. Asking again will not help.
var ErrRefused = errors.New("the kernel's join was refused")

// A Ref names one of the kernel's counts.
type Ref struct {
	MGID mad.GID
	// SendOnly is for SendOnlyFullMember. The only other JoinState that rdma_cm offers is FullMember.
	SendOnly bool
}

// Config describes a Table.
type Config struct {
	Port mad.GUID
	// MayAct is asked before each change. A process that was stopped may find that another has adopted its references.
	MayAct func() bool
	// FilesChanged is called when Files has something new. It must not block.
	FilesChanged func()
}
