package ib

import (
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// These are repeated from packages mad and sa, so that most programs import only this one.
type (
	// A GID names a port or a multicast group.
	GID = mad.GID
	// A LID is the address that the SM gave a port or a multicast group.
	LID = mad.LID
	// A PKey names a partition. Wherever this package takes one, 0 is the default partition, and the membership bit
	// does not matter.
	PKey = mad.PKey
	// An MTU is a largest payload, such as sa.MTU2048.
	MTU = mad.MTU
	// A Rate is a speed, such as sa.Rate100.
	Rate = sa.Rate
	// A JoinState is a set of ways to belong to a group.
	JoinState = sa.JoinState
	// A Notice tells of an event in the subnet.
	Notice = sa.Notice
)

// Full members, of either kind, can create a group and keep it alive. Send-only members receive nothing.
const (
	FullMember         = sa.FullMember
	NonMember          = sa.NonMember
	SendOnlyNonMember  = sa.SendOnlyNonMember
	SendOnlyFullMember = sa.SendOnlyFullMember
)

// ParseGID reads a GID in any common spelling.
func ParseGID(text string) (GID, error) { return mad.ParseGID(text) }

// MustParseGID is ParseGID for constants. It panics on an error.
func MustParseGID(text string) GID { return mad.MustParseGID(text) }

func partition(p PKey) PKey {
	if p == 0 {
		return mad.DefaultPKey
	}
	return p.Full()
}
