package sa

import "github.com/madrigal-ib/madrigal/ib/mad"

// LeaseForever is the Lease of a ServiceRecord that never expires.
const LeaseForever uint32 = 0xffffffff

// A ServiceRecord advertises a service. ID, GID and PKey together identify it.
//
//madgen:record size=176 attr=AttrServiceRecord mask
type ServiceRecord struct {
	ID   uint64 `mad:"hex"`
	GID  mad.GID
	PKey mad.PKey
	// Lease is in seconds.
	Lease uint32   `mad:"gap=16"`
	Key   [16]byte `mad:"secret"`
	// Name has at most 64 bytes.
	Name   string    `mad:"512"`
	Data8  [16]uint8 `mad:"each"`
	Data16 [8]uint16 `mad:"each,hex"`
	Data32 [4]uint32 `mad:"each,hex"`
	Data64 [2]uint64 `mad:"each,hex"`
}
