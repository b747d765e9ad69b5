package verbs

import (
	"fmt"
	"net"
	"sync"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/ud"
)

// An Addr names a queue pair, or a multicast group. It is a [net.Addr], and can be compared and used as a map key.
type Addr struct {
	// GID is the port's GID, or the group's MGID. It is zero for the sender of a unicast datagram that had no GRH.
	GID mad.GID
	// LID is the port's LID. It is zero for a group, because the MLID may change.
	LID mad.LID
	// QPN is the queue pair's number, which for a group is 0xffffff.
	QPN uint32
}

// Network returns "ib".
func (Addr) Network() string { return "ib" }

// String returns a group's MGID, or a queue pair's address in the form "fe80::2:c903:a1:b2c3 LID 4 QP 72".
func (a Addr) String() string {
	switch {
	case a.QPN == ud.MulticastQPN:
		return a.GID.String()
	case a.GID.IsZero():
		return fmt.Sprintf("LID %v QP %d", a.LID, a.QPN)
	}
	return fmt.Sprintf("%v LID %v QP %d", a.GID, a.LID, a.QPN)
}

func addrOf(a mad.Addr) Addr { return Addr{GID: a.GID, LID: a.LID, QPN: a.QPN} }

// maxSenders is how many senders' addresses are kept.
const maxSenders = 4096

// senders keeps each sender's Addr as a net.Addr, because that conversion allocates.
type senders struct {
	mu    sync.Mutex // guards known
	known map[Addr]net.Addr
}

func (s *senders) netAddr(a Addr) net.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known, ok := s.known[a]; ok {
		return known
	}
	if s.known == nil || len(s.known) == maxSenders {
		s.known = map[Addr]net.Addr{}
	}
	s.known[a] = a
	return s.known[a]
}
