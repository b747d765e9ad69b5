package table

import (
	"math/bits"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
)

// A hold is one client's wish.
type hold struct {
	client *client
	entry  *entry
	serial uint64
	wish   kind.Wish
	// index is its position in holders.all.
	index int32
	phase phase
	// claimed says that the client has named this hold in its present session.
	claimed bool
	// proposed is the latest revision that the client has asked for and not heard of, or 0.
	proposed Revision
}

// A phase is how far a hold has come. A hold that is refused or released ends, in any phase.
type phase uint8

const (
	// asking is a first registration that the SA has yet to answer.
	asking phase = iota
	// waiting is a first registration whose group is missing, and whose wish has Wait.
	waiting
	// granted is restored for as long as it takes.
	granted
)

// holders are one key's holds, and counts of what they want, so that adding or removing one visits no other.
// MaxHoldsPerKey keeps the counts in range.
type holders struct {
	// all has the granted holds first.
	all              []*hold
	granted, waiting uint16
	// wanting counts the holds of each part, and having those of them that are granted.
	wanting, having partCounts
	// creators and leavers count the granted holds with Create, and with LeaveIPoIB.
	creators, leavers uint16
	// onBehalf counts the holds with OnBehalf, in any phase.
	onBehalf uint16
}

type partCounts [4]uint16

func (c *partCounts) add(parts kind.Parts, n uint16) {
	for ; parts != 0; parts &= parts - 1 {
		c[bits.TrailingZeros8(uint8(parts))] += n
	}
}

func (c *partCounts) parts() (parts kind.Parts) {
	for bit, n := range c {
		if n > 0 {
			parts |= 1 << bit
		}
	}
	return parts
}

func (hs *holders) empty() bool { return len(hs.all) == 0 }

// ungranted returns the holds that are asking or waiting. Granting or removing a hold reorders them.
func (hs *holders) ungranted() []*hold { return hs.all[hs.granted:] }

func (hs *holders) anyAsking() bool { return len(hs.ungranted()) > int(hs.waiting) }

// flags returns the lasting flags of the granted holds.
func (hs *holders) flags() (flags kind.Flags) {
	if hs.creators > 0 {
		flags |= kind.Create
	}
	if hs.leavers > 0 {
		flags |= kind.LeaveIPoIB
	}
	return flags
}

// add takes a hold that is asking.
func (hs *holders) add(h *hold) {
	h.index = int32(len(hs.all))
	hs.all = append(hs.all, h)
	hs.want(h, 1)
}

func (hs *holders) want(h *hold, n uint16) {
	hs.wanting.add(h.wish.Parts, n)
	if h.wish.Flags&kind.OnBehalf != 0 {
		hs.onBehalf += n
	}
}

func (hs *holders) remove(h *hold) {
	hs.setPhase(h, asking) // such a hold is only in the counts of want
	hs.want(h, minusOne)
	last := len(hs.all) - 1
	hs.swap(h, hs.all[last])
	hs.all[last] = nil
	hs.all = hs.all[:last]
}

const minusOne = ^uint16(0)

func (hs *holders) setPhase(h *hold, p phase) {
	hs.count(h, minusOne)
	if h.phase == granted {
		hs.swap(h, hs.all[hs.granted])
	}
	h.phase = p
	if h.phase == granted {
		hs.swap(h, hs.all[hs.granted])
	}
	hs.count(h, 1)
}

func (hs *holders) count(h *hold, n uint16) {
	if h.phase == waiting {
		hs.waiting += n
	}
	if h.phase != granted {
		return
	}
	hs.granted += n
	hs.having.add(h.wish.Parts, n)
	if h.wish.Flags&kind.Create != 0 {
		hs.creators += n
	}
	if h.wish.Flags&kind.LeaveIPoIB != 0 {
		hs.leavers += n
	}
}

func (hs *holders) swap(a, b *hold) {
	a.index, b.index = b.index, a.index
	hs.all[a.index], hs.all[b.index] = a, b
}

// lead picks the hold to ask the SA for. Asking goes before waiting, and a hold that can create its group goes before the
// rest. The others follow once the record is known.
func (hs *holders) lead() (lead *hold) {
	rank := func(h *hold) (n int) {
		if h.phase == asking {
			n += 2
		}
		if h.wish.Flags&kind.Create != 0 {
			n++
		}
		return n
	}
	for _, h := range hs.ungranted() {
		if lead == nil || rank(h) > rank(lead) {
			lead = h
		}
	}
	return lead
}

// recordWish returns a granted wish that has a record, or else the zero Wish.
func (hs *holders) recordWish() kind.Wish {
	for _, h := range hs.all[:hs.granted] {
		if h.wish.Record != "" {
			return h.wish
		}
	}
	return kind.Wish{}
}
