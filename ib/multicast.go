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
	// MGID names the group. If it is zero and Create is set, Join creates a group with a random MGID.
	MGID GID
	// State is the kind of membership. The default is FullMember.
	State JoinState
	// Create, if set, creates the group when it does not exist, both now and after an SM restart. Only a full member
	// can create a group. If the group exists, it must agree with the fields that are set.
	//
	// A group with an MGID of IPoIB or rdma_cm is created with the parameters of the partition's broadcast group,
	// because kernels ask for those.
	Create *GroupParams
	// Wait makes Join wait until the group exists or the context ends. By default Join fails with ErrNoGroup.
	Wait bool
	// LeaveIPoIB matters for a group with an IPoIB MGID, on a host where the kernel cannot count the membership (see
	// [Entry.Protected]). By default the port stays in such a group after the last release, because an IPoIB interface
	// may need it. With LeaveIPoIB the port leaves.
	LeaveIPoIB bool
	// OnBehalf holds the group for another program, which has joined it without Madrigal. The port stays in the group
	// when this Client closes or dies. It leaves only after a call of Leave, or after a Join that was given up. While
	// the group is held in this way, the agent does not ask the kernel to count it. snoop.AdoptJoins sets this field.
	OnBehalf bool
}

// GroupParams describe a group to create. If the group exists, a zero field accepts whatever value the group has.
type GroupParams struct {
	QKey uint32
	// PKey is the group's partition. If it is zero, a new group is made in the default partition.
	PKey      PKey
	SL        uint8
	TClass    uint8
	FlowLabel uint32
	HopLimit  uint8
	// MTU and Rate are left to the SA if zero. OpenSM then takes the best that the creating port has.
	MTU  MTU
	Rate Rate
	// Exact makes a zero QKey, SL, TClass, FlowLabel or HopLimit count as a value. A group that has another value is
	// then a conflict.
	Exact bool
}

// GroupInfo is the SA's description of a group. It has all that verbs needs to attach a queue pair and to make an
// address handle.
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

// A GroupUpdate is the state of a Membership. While the Status is not active, GroupInfo keeps its last values.
type GroupUpdate struct {
	Update
	GroupInfo
	// Old is the GroupInfo to compare with. From Updates it is the GroupInfo of the loop's previous update, and in the
	// first update it equals GroupInfo. From State it is the GroupInfo before the latest restoration.
	Old GroupInfo
}

// MustReattach reports whether the MLID has changed. If so, detach your queue pairs from Old.MLID and attach them to
// MLID.
func (u GroupUpdate) MustReattach() bool { return u.MLID != u.Old.MLID }

// Changed reports whether GroupInfo differs from Old. If so, your address handles and your queue pair's Q_Key may be
// out of date.
func (u GroupUpdate) Changed() bool { return u.GroupInfo != u.Old }

// A Membership is the handle of a joined group. It is safe for concurrent use.
type Membership struct {
	handle    handle
	joinState JoinState
}

// Join joins a multicast group, and returns once the port is a member. It sends nothing if the port is already a member
// with that State.
//
// Join fails with [ErrNoGroup] if the group does not exist, unless Create or Wait is set. It fails with [ErrConflict]
// if the group differs from Create. A call that fails or is cancelled leaves no membership behind.
//
// Join waits for the SA until ctx ends. If ctx has no deadline and Wait is not set, Join gives up after 30 s when it
// knows of an obstacle, such as [ErrNoSA] or [ErrPortDown]. A call that is only queued behind other calls goes on
// waiting.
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

// Leave releases m, whichever Client made it. The port leaves the group when its last holder has released. m may be
// nil, or already released.
//
// The release always takes effect, and Leave returns nil. Leave waits up to half a second for the SA. It does not wait
// if ctx has ended or the SA is known to be out of reach. The agent then sends the Delete in the background.
func Leave(ctx context.Context, m *Membership) error {
	if m != nil {
		m.handle.ref.Release(ctx)
	}
	return nil
}

// Leave is the same as the function [Leave].
func (c *Client) Leave(ctx context.Context, m *Membership) error { return Leave(ctx, m) }

// Close is [Leave] with no context.
func (m *Membership) Close() error { return Leave(context.Background(), m) }

// State returns the present state.
func (m *Membership) State() GroupUpdate {
	s := m.handle.ref.Snapshot()
	return GroupUpdate{m.handle.update(s), groupInfo(s.Record), groupInfo(s.Earlier)}
}

// Updates yields the present state, and then each change. A slow loop skips to the latest state. Any number of loops
// may run at once. The last thing yielded is an error: the context's error, or ErrClosed after the release.
func (m *Membership) Updates(ctx context.Context) iter.Seq2[GroupUpdate, error] {
	return follow(ctx, &m.handle, func(now, before share.Snapshot) GroupUpdate {
		return GroupUpdate{m.handle.update(now), groupInfo(now.Record), groupInfo(before.Record)}
	})
}
