package ib

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"iter"

	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/share"
)

// A Group says which multicast group to join, and how.
type Group struct {
	// MGID names the group. With Create it may be zero, for a new group with a random MGID.
	MGID GID
	// State is how to belong. The default is FullMember.
	State JoinState
	// Create makes the group if it does not exist, now and after an SM restart. If it exists, the fields that are set
	// must agree with it. Only a full member can create. An MGID of IPoIB or rdma_cm gets the parameters that
	// kernels ask for, which come from the partition's broadcast group.
	Create *GroupParams
	// Wait makes Join wait for a group that does not exist yet, until its context ends, instead of failing.
	Wait bool
	// LeaveIPoIB lets the last release take the port out of a group with an IPoIB MGID even if the kernel cannot be asked
	// whether it needs the membership. By default the port then stays.
	LeaveIPoIB bool
	// OnBehalf holds the group for another program, which has joined it without Madrigal. The port then stays in the
	// group when this Client closes or dies. Only Leave, or a Join that is given up, can take it out. The agent takes no
	// new reference in the kernel for the group meanwhile. snoop.AdoptJoins sets this.
	OnBehalf bool
}

// GroupParams describe a group to create. A zero field accepts whatever an existing group has.
type GroupParams struct {
	QKey uint32
	// PKey is the default partition in a new group if zero.
	PKey      PKey
	SL        uint8
	TClass    uint8
	FlowLabel uint32
	HopLimit  uint8
	// MTU and Rate are left to the SA if zero. OpenSM then takes the best that the creating port has.
	MTU  MTU
	Rate Rate
	// Exact says that a zero QKey, SL, TClass, FlowLabel or HopLimit is meant, and conflicts with any other value.
	Exact bool
}

// GroupInfo is what the SA says of a group: all that verbs needs to attach a QP and to make an address handle.
type GroupInfo struct {
	MGID           GID
	MLID           LID
	QKey           uint32
	PKey           PKey
	SL             uint8
	TClass         uint8
	FlowLabel      uint32
	HopLimit       uint8
	MTU            MTU
	Rate           Rate
	PacketLifeTime uint8
}

func groupInfo(record string) GroupInfo {
	r := kind.GroupRecord(record)
	return GroupInfo{
		MGID: r.MGID, MLID: r.MLID, QKey: r.QKey, PKey: r.PKey, SL: r.SL, TClass: r.TClass, FlowLabel: r.FlowLabel,
		HopLimit: r.HopLimit, MTU: r.MTU, Rate: r.Rate, PacketLifeTime: r.PacketLifeTime,
	}
}

// A GroupUpdate is the state of a Membership. While that is not active, GroupInfo is the last that was.
type GroupUpdate struct {
	Update
	GroupInfo
	// Old is the GroupInfo of the iterator's previous update, and in its first is no different. From State it is the
	// one before the latest restoration.
	Old GroupInfo
}

// MustReattach reports whether the MLID has changed, so that QPs have to be detached from Old.MLID and attached anew.
func (u GroupUpdate) MustReattach() bool { return u.MLID != u.Old.MLID }

// Changed reports whether anything differs from Old, so that address handles or the QP's Q_Key may be out of date.
func (u GroupUpdate) Changed() bool { return u.GroupInfo != u.Old }

// A Membership is one holder's place in a group. It is safe for concurrent use.
type Membership struct {
	handle    handle
	joinState JoinState
}

// Join returns once the port is a member. It sends nothing if the port already is, in that State.
//
// It fails at once with ErrNoGroup or ErrConflict. If the SA is out of reach it waits until ctx ends or, where ctx has
// no deadline, for 30 s. A call that fails or is cancelled leaves nothing behind.
func (c *Client) Join(ctx context.Context, g Group) (*Membership, error) {
	wish, err := g.wish()
	m := &Membership{handle: handle{client: c, key: wish.Key}, joinState: JoinState(wish.Parts)}
	if err == nil {
		err = c.member.Acquire(ctx, wish, &m.handle.ref, nil)
	}
	if err != nil {
		return nil, m.handle.fail("join", err)
	}
	return m, nil
}

func (g Group) wish() (kind.Wish, error) {
	var flags kind.Flags
	var params sa.MCMemberRecord
	if g.Wait {
		flags |= kind.Wait
	}
	if g.LeaveIPoIB {
		flags |= kind.LeaveIPoIB
	}
	if g.OnBehalf {
		flags |= kind.OnBehalf
	}
	if p := g.Create; p != nil {
		flags |= kind.Create
		if p.Exact {
			flags |= kind.Exact
		}
		params = sa.MCMemberRecord{
			QKey: p.QKey, PKey: p.PKey, SL: p.SL, TClass: p.TClass, FlowLabel: p.FlowLabel, HopLimit: p.HopLimit, MTU: p.MTU, Rate: p.Rate,
		}
		if g.MGID.IsZero() {
			g.MGID = randomMGID(partition(p.PKey))
		}
	}
	wish, err := kind.GroupWish(g.MGID, cmp.Or(g.State, FullMember), flags, &params)
	if params.Rate != 0 && params.Rate.Gbps() == 0 {
		err = invalid("%d is not the code of a rate; use a constant such as sa.Rate100", uint8(params.Rate))
	}
	return wish, err
}

// randomMGID makes a transient, link-local MGID. One that the SA assigned could be neither retried nor created again.
func randomMGID(pkey PKey) GID {
	mgid := GID{0xff, 0x12, 'M', 'D'}
	binary.BigEndian.PutUint16(mgid[4:], uint16(pkey))
	_, _ = rand.Read(mgid[6:]) // never fails
	return mgid
}

// Leave releases m, in whichever Client made it. The port leaves the group when its last holder has.
//
// It always takes effect, so today it returns nil. It waits up to half a second for the SA, and not at all in a known
// outage or once ctx has ended; the agent then finishes the work. m may be nil, or released already.
func Leave(ctx context.Context, m *Membership) error {
	if m != nil {
		m.handle.ref.Release(ctx)
	}
	return nil
}

// Leave is the function [Leave].
func (c *Client) Leave(ctx context.Context, m *Membership) error { return Leave(ctx, m) }

// Close is [Leave] with no context.
func (m *Membership) Close() error { return Leave(context.Background(), m) }

// State returns the present state.
func (m *Membership) State() GroupUpdate {
	s := m.handle.ref.Snapshot()
	return GroupUpdate{m.handle.update(s), groupInfo(s.Record), groupInfo(s.Earlier)}
}

// Updates yields the present state, and then each change. A slow consumer skips to the latest, and any number may
// iterate at once. It ends with an error: the context's, or ErrClosed after the release.
func (m *Membership) Updates(ctx context.Context) iter.Seq2[GroupUpdate, error] {
	return follow(ctx, &m.handle, func(now, before share.Snapshot) GroupUpdate {
		return GroupUpdate{m.handle.update(now), groupInfo(now.Record), groupInfo(before.Record)}
	})
}
