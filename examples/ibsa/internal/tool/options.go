package tool

import (
	"time"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/acm"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Options are the arguments and flags of a command line.
type Options struct {
	CommandName string
	Args        []string
	Given       map[string]string // the flags' values as typed, by name

	JSON, Verbose          bool
	Port, RunDir           string
	Timeout, ProbeInterval time.Duration
	SMKey, MKey            uint64
	PKey                   mad.PKey
	Direct, All, Errors    bool
	Create                 bool
	Group                  ib.Group
	Params                 ib.GroupParams
	Offer                  ib.Service
	Follow                 bool
	Interval               time.Duration
	Traps                  []uint16
	AllPorts, FollowTraps  bool
	Adopt                  bool
	PathService            acm.Config

	Degraded, Details, Reset bool
	Format, Diff, NameMap    string
	Window                   uint8

	ExpectedPorts     int
	Peer, Since, Save string
	NoSA              bool
}

// Has reports whether a flag was given.
func (o *Options) Has(flag string) bool { _, ok := o.Given[flag]; return ok }
