package directory

import (
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A handBack keeps a watch from believing what an SM has kept from an earlier term as master.
//
// OpenSM keeps its services while it is standby. When it is master again it lists old values and released providers,
// until their agents have put them right. Only its first table can bring such records, since any later change was made
// after its return.
type handBack struct {
	// master is the SM that gave the last table, or 0 before the first.
	master mad.LID
	// former has the roster that each earlier master was last known to have.
	former map[mad.LID]roster
	// suspects are the records in the master's first table that differed from the roster, and that it has listed ever
	// since. Those that are still listed at suspectUntil are believed.
	suspects     map[sa.ServiceRecord]bool
	suspectUntil time.Time
}

// sift returns the providers that r lists, with the suspects marked as doubtful. A suspect that the master is known to
// have had before is left out instead, so that the watch keeps what it has learnt since.
func (h *handBack) sift(r reading, ro roster, grace time.Duration) []Provider {
	moved := h.master != 0 && r.sm != h.master
	if moved {
		if h.former == nil {
			h.former = map[mad.LID]roster{}
		}
		h.former[h.master], h.suspectUntil = ro, r.at.Add(grace)
	}
	h.master = r.sm

	suspects := map[sa.ServiceRecord]bool{}
	listed := make([]Provider, 0, len(r.listed))
	for _, p := range r.listed {
		known, _ := ro.find(p)
		p.Doubtful = (h.suspects[p.Record] || moved && known.Provider != p) && r.at.Before(h.suspectUntil)
		if p.Doubtful {
			suspects[p.Record] = true
		}
		if _, had := h.former[r.sm].find(p); !p.Doubtful || !had {
			listed = append(listed, p)
		}
	}
	h.suspects = suspects
	return listed
}
