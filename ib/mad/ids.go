package mad

import "encoding/binary"

// A GID names a port or a multicast group.
type GID [16]byte

// A GUID names a node or a port for its whole life.
type GUID uint64

// A LID is the address that the SM gave a port or a multicast group.
type LID uint16

// A PKey names a partition. Its top bit says that the port is a full member.
type PKey uint16

const (
	// DefaultPKey is full membership of the partition that the SA serves.
	DefaultPKey PKey = 0xffff
	// PermissiveLID addresses whatever port receives the packet.
	PermissiveLID LID = 0xffff

	fullMember PKey = 0x8000
)

// MakeGID joins a subnet prefix and a port GUID.
func MakeGID(prefix uint64, guid GUID) (g GID) {
	binary.BigEndian.PutUint64(g[:8], prefix)
	binary.BigEndian.PutUint64(g[8:], uint64(guid))
	return g
}

// Prefix returns the subnet prefix of a port's GID.
func (g GID) Prefix() uint64 { return binary.BigEndian.Uint64(g[:8]) }

// GUID returns the port GUID of a port's GID.
func (g GID) GUID() GUID { return GUID(binary.BigEndian.Uint64(g[8:])) }

// IsZero reports whether g is unset.
func (g GID) IsZero() bool { return g == GID{} }

// IsMulticast reports whether g names a group.
func (g GID) IsMulticast() bool { return g[0] == 0xff }

// IsUnicast reports whether l can be a port's address.
func (l LID) IsUnicast() bool { return l != 0 && l < 0xc000 }

// IsMulticast reports whether l can be a group's address.
func (l LID) IsMulticast() bool { return l >= 0xc000 && l != PermissiveLID }

// Full returns the full-member key of p's partition.
func (p PKey) Full() PKey { return p | fullMember }

// IsFull reports whether p has the membership bit.
func (p PKey) IsFull() bool { return p&fullMember != 0 }

// SamePartition compares two keys without their membership bits.
func (p PKey) SamePartition(q PKey) bool { return p.Full() == q.Full() }
