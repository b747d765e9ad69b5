package ib_test

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// The tests' own queries use attributes that neither the library nor the kernel asks for.
const (
	labMarkerAttr mad.AttrID = 0x18 // SMInfoRecord
	labPingAttr              = sa.AttrNodeRecord
)

// labSnooper lasts as long as the guest, because loading it is slow under emulation.
var labSnooper = sync.OnceValues(func() (*snoop.Snooper, error) {
	return snoop.Open(context.Background(), snoop.Config{Traffic: true, Classes: []mad.Class{mad.ClassSA}, BufferSize: 8 << 20})
})

// A labWire records the subnet's SA traffic inside the kernel, so its counts owe nothing to the library's own.
type labWire struct {
	t       *testing.T
	snooper *snoop.Snooper
	marker  *sa.Client
}

func labTap(t *testing.T) *labWire {
	t.Helper()
	lab.Require(t)
	w := &labWire{t, sim.Must(labSnooper())(t), labDialSA(t, labBystander)}
	w.read() // what earlier tests left
	return w
}

func labDialSA(t *testing.T, node int) *sa.Client {
	t.Helper()
	port := sim.Must(umad.Open(lab.Port(node)))(t)
	t.Cleanup(func() { _ = port.Close() })
	c := sim.Must(sa.Dial(port, sa.Config{}))(t)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// take returns the traffic since the last call. The SA must be answering.
func (w *labWire) take() labTraffic {
	w.t.Helper()
	traffic, lost := w.read()
	require.Zero(w.t, lost, "packets that did not fit the snooper's buffer")
	return traffic
}

// read sends a marker and reads up to it, so that nothing earlier is still on its way from the kernel.
func (w *labWire) read() (traffic labTraffic, lost uint64) {
	w.t.Helper()
	ctx, start := labPatience(w.t), time.Now()
	lab.Await(w.t, "the SA to answer", func() bool {
		w.marker.Reset()
		return w.marker.Do(ctx, &sa.Request{Method: mad.MethodGetTable, Attr: labMarkerAttr, Attempts: 1}, new(sa.Reply)) == nil
	})
	for {
		var p labPacket
		require.NoError(w.t, w.snooper.Read(ctx, &p.Event))
		p.Header = p.Event.Header()
		switch {
		case p.Kind == snoop.Gap:
			lost += p.Lost
		case p.Attr != labMarkerAttr:
			traffic = append(traffic, p)
		case p.Time.After(start):
			return traffic, lost
		}
	}
}

type labPacket struct {
	snoop.Event
	mad.Header
}

// removes reports whether p is a Delete, or the Set that stands for one with subscriptions.
func (p labPacket) removes() bool {
	var info sa.InformInfo
	return p.Method == mad.MethodDelete ||
		p.Method == mad.MethodSet && p.Attr == mad.AttrInformInfo && info.Decode(p.MAD[sa.DataOffset:]) == nil && !info.Subscribe
}

func (p labPacket) mgid() ib.GID { return ib.GID(p.MAD[sa.DataOffset:]) }

// labTraffic has each packet twice: as it was sent, and as it was received.
type labTraffic []labPacket

func (all labTraffic) where(keep func(labPacket) bool) labTraffic {
	return slices.DeleteFunc(slices.Clone(all), func(p labPacket) bool { return !keep(p) })
}

// requests returns every copy of a request from a LID that reached the SA's port, but for the tests' own.
func (all labTraffic) requests(from ib.LID) labTraffic {
	return all.where(func(p labPacket) bool {
		return p.Kind == snoop.Received && p.Route.SLID == from && !p.Method.IsResponse() && p.Attr != labPingAttr
	})
}

// answers returns what the SA replied to a LID. The kernel's refusals in place of a dead SA are left out.
func (all labTraffic) answers(to ib.LID) labTraffic {
	return all.where(func(p labPacket) bool {
		return p.Kind == snoop.Sent && p.Route.DLID == to && p.Method.IsResponse() && p.Status != mad.StatusUnsupportedAttr
	})
}

// withoutEarlySets leaves out the Sets that came too early and had to be repeated. A port starts to restore at once, but
// OpenSM ignores Sets until its first sweep has ended. Every Set from the first prompt answer on is kept.
func (all labTraffic) withoutEarlySets(from ib.LID) labTraffic {
	const promptly = 100 * time.Millisecond
	sets := all.requests(from).where(func(p labPacket) bool { return p.Method == mad.MethodSet })
	answers := all.answers(from)
	for i, early := range sets {
		isAnswer := func(p labPacket) bool { return p.TID == early.TID && p.Time.Sub(early.Time) < promptly }
		if slices.ContainsFunc(answers, isAnswer) {
			break
		}
		isCopy := func(p labPacket) bool {
			return p.Attr == early.Attr && bytes.Equal(p.MAD[sa.DataOffset:], early.MAD[sa.DataOffset:])
		}
		if slices.ContainsFunc(sets[i+1:], isCopy) {
			all = all.where(func(p labPacket) bool { return p.TID != early.TID })
		}
	}
	return all
}

// labWrites counts requests that change the SA, for groups, services and subscriptions in that order.
type labWrites struct{ Sets, Deletes [3]int }

func (all labTraffic) writes(from ib.LID) (n labWrites) {
	for _, p := range all.requests(from) {
		switch kind := slices.Index([]mad.AttrID{sa.AttrMCMemberRecord, sa.AttrServiceRecord, mad.AttrInformInfo}, p.Attr); {
		case kind < 0:
		case p.removes():
			n.Deletes[kind]++
		case p.Method == mad.MethodSet:
			n.Sets[kind]++
		}
	}
	return n
}
