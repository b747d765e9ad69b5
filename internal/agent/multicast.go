package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

const (
	fullMember     = Parts(sa.FullMember)
	sendOnlyFull   = Parts(sa.SendOnlyFullMember)
	creatorParts   = fullMember | sendOnlyFull
	allJoinStates  = Parts(0xf)
	memberRecordSz = 52
)

// leaveOrder drops FullMember last: OpenSM loses the whole port, and leaks the group, if it goes before the others.
var leaveOrder = [...]Parts{Parts(sa.NonMember), Parts(sa.SendOnlyNonMember), sendOnlyFull, fullMember}

var groupMask, memberMask, joinMask, createMask = func() (group, member, join, create uint64) {
	var r sa.MCMemberRecord
	group = mustMask(r.Mask(&r.MGID))
	member = group | mustMask(r.Mask(&r.PortGID))
	join = member | mustMask(r.Mask(&r.JoinState))
	return group, member, join, join | mustMask(r.Mask(&r.QKey, &r.TClass, &r.PKey, &r.SL, &r.FlowLabel))
}()

// GroupWish returns the wish to be a member of a group. With Create, params describes it, and its zero fields are
// left to the SA or the existing group.
func GroupWish(mgid mad.GID, state sa.JoinState, flags Flags, params *sa.MCMemberRecord) (Wish, error) {
	w := Wish{Key: Key{Multicast, mgid}, Parts: Parts(state), Flags: flags}
	if flags&Create != 0 {
		if params.MTU > sa.MTU4096 {
			return w, invalid("%d is not the code of an MTU; use a constant such as sa.MTU2048", uint8(params.MTU))
		}
		var wire [memberRecordSz]byte
		if err := params.Encode(wire[:]); err != nil {
			return w, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
		w.Record = string(wire[:])
	}
	return w, multicast{}.check(w)
}

// GroupRecord decodes the Record of a multicast State. It is zero if that is empty.
func GroupRecord(record string) (r sa.MCMemberRecord) {
	_ = r.Decode([]byte(record))
	return r
}

// isIPoIB reports whether k is a group that the kernel's IPoIB may share with us.
func isIPoIB(k Key) bool {
	signature := binary.BigEndian.Uint16(k.ID[2:])
	return k.Kind == Multicast && (signature == 0x401b || signature == 0x601b)
}

type multicast struct{}

func (multicast) name(k Key) string          { return "group " + mad.GID(k.ID).String() }
func (multicast) lease(string) time.Duration { return 0 }

func (multicast) check(w Wish) error {
	switch creates := w.Flags&Create != 0; {
	case !mad.GID(w.Key.ID).IsMulticast():
		return invalid("%v is not an MGID, which starts with ff", mad.GID(w.Key.ID))
	case w.Parts == 0 || w.Parts&^allJoinStates != 0:
		return invalid("%#x is not a JoinState", uint8(w.Parts))
	case creates && w.Parts&creatorParts == 0:
		return invalid("a %v cannot create a group; join as a FullMember or SendOnlyFullMember, or set Wait", sa.JoinState(w.Parts))
	case creates && len(w.Record) != memberRecordSz, !creates && w.Record != "":
		return invalid("a group record of %d bytes", len(w.Record))
	}
	return nil
}

func (multicast) conflict(w Wish, record string) error {
	if w.Flags&Create == 0 || record == "" {
		return nil
	}
	want, have := GroupRecord(w.Record), GroupRecord(record)
	exact := w.Flags&Exact != 0
	differs := func(want, have uint32) bool { return want != have && (want != 0 || exact) }
	var field string
	var h, v any
	switch {
	case differs(want.QKey, have.QKey):
		field, h, v = "QKey", hex(have.QKey), hex(want.QKey)
	case want.PKey != 0 && !want.PKey.SamePartition(have.PKey):
		field, h, v = "PKey", have.PKey, want.PKey
	case differs(uint32(want.SL), uint32(have.SL)):
		field, h, v = "SL", have.SL, want.SL
	case differs(uint32(want.TClass), uint32(have.TClass)):
		field, h, v = "TClass", have.TClass, want.TClass
	case differs(want.FlowLabel, have.FlowLabel):
		field, h, v = "FlowLabel", have.FlowLabel, want.FlowLabel
	case differs(uint32(want.HopLimit), uint32(have.HopLimit)):
		field, h, v = "HopLimit", have.HopLimit, want.HopLimit
	case want.MTU != 0 && want.MTU != have.MTU:
		field, h, v = "MTU", have.MTU, want.MTU
	case want.Rate != 0 && want.Rate != have.Rate:
		field, h, v = "Rate", have.Rate, want.Rate
	default:
		return nil
	}
	return conflictFault("the group", field, fmt.Sprint(h), fmt.Sprint(v))
}

func hex(v uint32) string { return "0x" + strconv.FormatUint(uint64(v), 16) }

// droppable keeps the port's last full bit, since the SA evicts the others when a group loses its last full member.
func (multicast) droppable(unwanted, confirmed Parts) Parts {
	if !confirmed.has(fullMember) {
		unwanted &^= sendOnlyFull
	}
	return unwanted &^ fullMember
}

func (m multicast) set(x *exchange, j *job) (string, Parts, error) {
	var err error
	switch {
	case !j.create || j.parts&creatorParts == 0:
		err = m.join(x, j)
	case j.restoring:
		err = m.recreate(x, j)
	default:
		err = m.createOrJoin(x, j)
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
	err = got.Encode(x.buffer[:])
	return string(x.buffer[:memberRecordSz]), have, err
}

// send fills in what names the membership.
func (multicast) send(x *exchange, method mad.Method, mask uint64, key Key, parts Parts, r sa.MCMemberRecord) error {
	r.MGID, r.PortGID, r.JoinState, r.Scope = key.ID, x.gid, sa.JoinState(parts), key.ID[1]&0xf
	if err := r.Encode(x.buffer[:]); err != nil {
		return err
	}
	return x.do(method, sa.AttrMCMemberRecord, mask, x.buffer[:memberRecordSz])
}

// join enters a group that exists.
func (m multicast) join(x *exchange, j *job) error {
	err := m.send(x, mad.MethodSet, joinMask, j.key, j.parts, sa.MCMemberRecord{})
	if errors.Is(err, sa.StatusInsufficientComponents) {
		return errNoGroup(j, err)
	}
	if !errors.Is(err, sa.StatusInvalid) {
		return err
	}
	if j.restoring && j.parts&creatorParts == 0 {
		return errNoGroup(j, err) // the likely reason, and waiting members must not double their requests
	}
	group, exists, lookupErr := m.lookUp(x, j.key)
	switch {
	case lookupErr != nil:
		return lookupErr
	case !exists:
		return errNoGroup(j, err)
	}
	// The group may have been created between the two requests.
	if err = m.send(x, mad.MethodSet, joinMask, j.key, j.parts, sa.MCMemberRecord{}); !errors.Is(err, sa.StatusInvalid) {
		return err
	}
	g := GroupRecord(group)
	return reword(fmt.Sprintf("the SA will not admit this port; check that it is in partition %v and reaches the group's MTU (%v) and rate (%v)",
		g.PKey, g.MTU, g.Rate), err)
}

func errNoGroup(j *job, status error) error {
	advice := "Create would make it, and Wait would wait for it (a group in a partition that this port lacks looks the same)"
	switch {
	case j.restoring || j.wish.Flags&Wait != 0:
		advice = "waiting for a member that can create it"
	case j.parts&creatorParts == 0:
		advice = "a full member with Create would make it, and Wait would wait for that"
	}
	return reword("no such group; "+advice, ErrNoGroup, status)
}

// create sends the parameters, which the SA takes for a new group and checks against an existing one.
func (m multicast) create(x *exchange, j *job, from string) error {
	p := GroupRecord(from)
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
	return m.send(x, mad.MethodSet, mask|createMask, j.key, j.parts, r)
}

func exactlyIf(set bool) sa.Selector {
	if set {
		return sa.Exactly
	}
	return 0
}

// createOrJoin serves a first join. The SA has one status for every objection, so the group is read to name it.
func (m multicast) createOrJoin(x *exchange, j *job) error {
	err := m.create(x, j, j.wish.Record)
	if !errors.Is(err, sa.StatusInvalid) {
		return explainCreate(err)
	}
	group, exists, err := m.lookUp(x, j.key)
	if err != nil {
		return err
	}
	if exists {
		if err := m.conflict(j.wish, group); err != nil {
			return err
		}
		if err := m.join(x, j); !errors.Is(err, ErrNoGroup) {
			return err
		}
	}
	// The group that objected may have gone since.
	return explainCreate(m.create(x, j, j.wish.Record))
}

// recreate restores a membership: in the group as it was, else as another node has made it, else as first wished.
func (m multicast) recreate(x *exchange, j *job) error {
	earlier := j.record
	if earlier == "" {
		earlier = j.wish.Record
	}
	refusal := m.create(x, j, earlier)
	if !errors.Is(refusal, sa.StatusInvalid) {
		return explainCreate(refusal)
	}
	if err := m.join(x, j); !errors.Is(err, ErrNoGroup) {
		return err
	}
	if j.wish.Record != "" {
		earlier = j.wish.Record
	}
	return explainCreate(m.create(x, j, earlier))
}

func explainCreate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sa.StatusNoResources):
		return reword("the subnet has no multicast LID left; leave groups that are not needed", err)
	case errors.Is(err, sa.StatusInvalid):
		return reword("the SA will not create the group; check that the port is in its partition and reaches its MTU and rate, "+
			"that an IPoIB MGID has the broadcast group's parameters, and that the MGID is not one that the SA assigns", err)
	}
	return err
}

func (m multicast) lookUp(x *exchange, key Key) (record string, exists bool, err error) {
	err = m.send(x, mad.MethodGet, groupMask, key, 0, sa.MCMemberRecord{})
	if errors.Is(err, sa.StatusTooManyRecords) { // an SA that shows one record for each member
		err = m.send(x, mad.MethodGetTable, groupMask, key, 0, sa.MCMemberRecord{})
	}
	if exists, err = found(err); !exists || len(x.reply.Data) < memberRecordSz {
		return "", false, err
	}
	return string(x.reply.Data[:memberRecordSz]), true, nil
}

func (m multicast) remove(x *exchange, j *job) (had bool, err error) {
	leave := func(parts Parts) (held bool, err error) {
		err = m.send(x, mad.MethodDelete, joinMask, j.key, parts, sa.MCMemberRecord{})
		if errors.Is(err, sa.StatusInvalid) || errors.Is(err, sa.StatusNoRecords) {
			return false, nil
		}
		return true, err
	}
	if held, err := leave(j.parts); held || !j.parts.several() {
		return held, err
	}
	// One bit that the port lacks makes the SA refuse them all.
	for _, part := range leaveOrder {
		if j.parts.has(part) {
			held, err := leave(part)
			if had = had || held; err != nil {
				return had, err
			}
		}
	}
	return had, nil
}

// probe does not count a membership in a group that was made anew, as the kernel or a late Set can have done.
func (m multicast) probe(x *exchange, j *job) (bool, error) {
	err := m.send(x, mad.MethodGet, memberMask, j.key, 0, sa.MCMemberRecord{})
	var got sa.MCMemberRecord
	if err == nil && got.Decode(x.reply.Data) == nil {
		return got.MLID == GroupRecord(j.record).MLID, nil
	}
	return found(err)
}
