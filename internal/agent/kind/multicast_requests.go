package kind

import (
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

var (
	anyMember  sa.MCMemberRecord
	groupMask  = mustMask(anyMember.Mask(&anyMember.MGID))
	portMask   = mustMask(anyMember.Mask(&anyMember.PortGID))
	memberMask = groupMask | portMask
	joinMask   = memberMask | mustMask(anyMember.Mask(&anyMember.JoinState))
	createMask = joinMask | mustMask(anyMember.Mask(&anyMember.QKey, &anyMember.TClass, &anyMember.PKey, &anyMember.SL, &anyMember.FlowLabel))
)

func (m multicast) set(x *Exchange) (string, Parts, error) {
	var err error
	switch {
	case !x.Create || x.Parts&FullParts == 0:
		err = m.join(x)
	case m.followsBroadcast(x.Key):
		err = m.setLikeBroadcast(x)
	case x.Restoring:
		err = m.recreate(x)
	case x.Key.IsIPoIB() && !describesBroadcast(x.Key, x.Wish):
		err = m.joinBroadcast(x)
	case isRDMACMs(x.Key):
		err = m.setLikeRDMACM(x)
	default:
		err = m.createOrJoin(x, GroupRecord(x.Wish.Record))
	}
	if err != nil {
		return "", 0, err
	}
	var got sa.MCMemberRecord
	if err := got.Decode(x.reply.Data); err != nil {
		return "", 0, err
	}
	// The record is the group's, so that it is equal for all holders and changes only when the group does.
	have := Parts(got.JoinState)
	got.PortGID, got.JoinState = mad.GID{}, 0
	var wire [memberRecordSize]byte
	err = got.Encode(wire[:])
	return string(wire[:]), have, err
}

// send fills in what names the membership.
func (multicast) send(x *Exchange, method mad.Method, mask uint64, parts Parts, r sa.MCMemberRecord) error {
	r.MGID, r.PortGID, r.JoinState, r.Scope = x.Key.ID, x.GID, sa.JoinState(parts), x.Key.ID[1]&0xf
	return x.write(method, mask, &r)
}

// join enters a group that exists.
func (m multicast) join(x *Exchange) error {
	err := m.send(x, mad.MethodSet, joinMask, x.Parts, sa.MCMemberRecord{})
	if errors.Is(err, sa.StatusInsufficientComponents) {
		return errNoGroup(x, err)
	}
	if !errors.Is(err, sa.StatusInvalid) {
		return err
	}
	if x.Restoring && x.Parts&FullParts == 0 {
		return errNoGroup(x, err) // the likely reason, and waiting members must not double their requests
	}
	group, exists, lookupErr := x.LookUpGroup()
	switch {
	case lookupErr != nil:
		return lookupErr
	case !exists:
		return errNoGroup(x, err)
	}
	// The group may have been created between the two requests.
	err = m.send(x, mad.MethodSet, joinMask, x.Parts, sa.MCMemberRecord{})
	if !errors.Is(err, sa.StatusInvalid) {
		return err
	}
	g := GroupRecord(group)
	return Reword(fmt.Sprintf("the SA will not admit this port; check that it is in partition %v and reaches the group's MTU (%v) and rate (%v)",
		g.PKey, g.MTU, g.Rate), err)
}

func errNoGroup(x *Exchange, status error) error {
	advice := "Create would make it, and Wait would wait for it (a group in a partition that this port lacks looks the same)"
	switch {
	case x.Restoring || x.Wish.Flags&Wait != 0:
		advice = "waiting for a member that can create it"
	case x.Parts&FullParts == 0:
		advice = "a full member with Create would make it, and Wait would wait for that"
	}
	return Reword("no such group; "+advice, ErrNoGroup, status)
}

// create sends the parameters, which the SA takes for a new group and checks against an existing one.
func (m multicast) create(x *Exchange, p sa.MCMemberRecord) error {
	r := sa.MCMemberRecord{
		QKey: p.QKey, PKey: p.PKey.Full(), SL: p.SL, TClass: p.TClass, FlowLabel: p.FlowLabel, HopLimit: p.HopLimit,
		MTU: p.MTU, Rate: p.Rate, PacketLifeTime: p.PacketLifeTime,
	}
	if p.PKey == 0 {
		r.PKey = mad.DefaultPKey
	}
	r.MTUSelector, r.RateSelector = exactlyIf(r.MTU != 0), exactlyIf(r.Rate != 0)
	r.PacketLifeTimeSelector = exactlyIf(r.PacketLifeTime != 0)
	mask, err := r.Mask()
	if err != nil {
		return err
	}
	// OpenSM gives a new group this MLID if it is free. It is left out of the mask, so that no SA can refuse over it.
	r.MLID = p.MLID
	return m.send(x, mad.MethodSet, mask|createMask, x.Parts, r)
}

func exactlyIf(set bool) sa.Selector {
	if set {
		return sa.Exactly
	}
	return 0
}

// createOrJoin serves a first join. The SA has one status for every objection, so the group is read to name it.
func (m multicast) createOrJoin(x *Exchange, params sa.MCMemberRecord) error {
	err := m.create(x, params)
	if !errors.Is(err, sa.StatusInvalid) {
		return explainCreate(err)
	}
	group, exists, err := x.LookUpGroup()
	if err != nil {
		return err
	}
	if exists {
		if err := m.conflict(x.Wish, group); err != nil {
			return err
		}
		if err := m.join(x); !errors.Is(err, ErrNoGroup) {
			return err
		}
	}
	// The group that objected may have gone since.
	return explainCreate(m.create(x, params))
}

// recreate restores a membership: in the group as it was, else as another node has made it, else as first wished.
func (m multicast) recreate(x *Exchange) error {
	earlier := x.Record
	if earlier == "" {
		earlier = x.Wish.Record
	}
	refusal := m.create(x, GroupRecord(earlier))
	if !errors.Is(refusal, sa.StatusInvalid) {
		return explainCreate(refusal)
	}
	if err := m.join(x); !errors.Is(err, ErrNoGroup) {
		return err
	}
	if x.Wish.Record != "" {
		earlier = x.Wish.Record
	}
	return explainCreate(m.create(x, GroupRecord(earlier)))
}

func explainCreate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sa.StatusNoResources):
		return Reword("the subnet has no multicast LID left; leave groups that are not needed", err)
	case errors.Is(err, sa.StatusInvalid):
		return Reword("the SA will not create the group; check that the port is in its partition and reaches its MTU and rate, "+
			"that an IPoIB MGID has the broadcast group's parameters, and that the MGID is not one that the SA assigns", err)
	}
	return err
}

// LookUpGroup reads the Task's group, whether or not the port is a member.
func (x *Exchange) LookUpGroup() (record string, exists bool, err error) {
	return x.readGroup(groupMask, sa.MCMemberRecord{MGID: x.Key.ID})
}

// ReadMembership reads a group that the port is a member of.
func (x *Exchange) ReadMembership(mgid mad.GID) (record string, isMember bool, err error) {
	return x.readGroup(memberMask, sa.MCMemberRecord{MGID: mgid, PortGID: x.GID})
}

// readGroup needs a table where the SA shows one record for each member, or mlx4 drops the Get.
func (x *Exchange) readGroup(mask uint64, r sa.MCMemberRecord) (record string, exists bool, err error) {
	if !x.AvoidGet {
		err = x.query(mad.MethodGet, mask, &r, 1) // silence is most likely about the Get
	}
	if x.AvoidGet || errors.Is(err, sa.StatusTooManyRecords) || errors.Is(err, mad.ErrTimeout) {
		err = x.query(mad.MethodGetTable, mask, &r, queryAttempts)
	}
	exists, err = found(err)
	if !exists || len(x.reply.Data) < memberRecordSize {
		return "", false, err
	}
	return string(x.reply.Data[:memberRecordSize]), true, nil
}

func (m multicast) remove(x *Exchange) (had bool, err error) {
	all := x.Parts
	leave := func(parts Parts) (held bool, err error) {
		err = m.send(x, mad.MethodDelete, joinMask, parts, sa.MCMemberRecord{})
		if errors.Is(err, sa.StatusInvalid) || errors.Is(err, sa.StatusNoRecords) {
			return false, nil
		}
		return true, err
	}
	if held, err := leave(all); held || !all.several() {
		return held, err
	}
	// One bit that the port lacks makes the SA refuse them all.
	for _, part := range LeaveOrder {
		if all.Has(part) {
			held, err := leave(part)
			had = had || held
			if err != nil {
				return had, err
			}
		}
	}
	return had, nil
}

func (multicast) list(x *Exchange, byTable bool) (Listing, error) {
	if byTable {
		return x.listAll(portMask, &sa.MCMemberRecord{PortGID: x.GID}, func(l Listing, record []byte) {
			r := GroupRecord(string(record))
			l[Key{Multicast, r.MGID}] = r.MLID
		})
	}
	if err := x.query(mad.MethodGet, memberMask, &sa.MCMemberRecord{MGID: x.Key.ID, PortGID: x.GID}, 1); err != nil {
		return listOne(x.Key, 0, err)
	}
	return listOne(x.Key, GroupRecord(string(x.reply.Data)).MLID, nil)
}
