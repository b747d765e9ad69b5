package ib

import (
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// These types are aliases from packages mad and sa, so that most programs need to import only package ib.
type (
	// A GID names a port or a multicast group.
	GID = mad.GID
	// A LID is the address that the SM gave a port or a multicast group.
	LID = mad.LID
	// A PKey names a partition. Throughout this package, 0 stands for the default partition and the membership bit is
	// ignored.
	PKey = mad.PKey
	// An MTU is the code for a packet's largest payload, such as sa.MTU2048.
	MTU = mad.MTU
	// A Rate is the code for a speed, such as sa.Rate100.
	Rate = sa.Rate
	// A JoinState is a set of ways to belong to a group.
	JoinState = sa.JoinState
	// A Notice tells of an event in the subnet.
	Notice = sa.Notice
)

// These are the ways to belong to a group. Only a FullMember or a SendOnlyFullMember can create a group and keep it
// alive. Send-only members receive nothing.
const (
	FullMember         = sa.FullMember
	NonMember          = sa.NonMember
	SendOnlyNonMember  = sa.SendOnlyNonMember
	SendOnlyFullMember = sa.SendOnlyFullMember
)

// ParseGID reads a GID, such as "ff12:1234:ffff::42". [mad.ParseGID] lists the forms that it accepts.
func ParseGID(text string) (GID, error) { return mad.ParseGID(text) }

// MustParseGID is ParseGID for constants. It panics on an error.
func MustParseGID(text string) GID { return mad.MustParseGID(text) }

func partition(p PKey) PKey {
	if p == 0 {
		return mad.DefaultPKey
	}
	return p.Full()
}
