package kind

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/kernelref"
)

// ErrNotLikeBroadcast is a conflict with the broadcast group, and not with the group itself, which may not exist.
var ErrNotLikeBroadcast = errors.New("an IPoIB group must have its broadcast group's parameters")

// PartitionIn returns the P_Key that an IPoIB MGID contains.
func PartitionIn(mgid mad.GID) mad.PKey { return mad.PKey(binary.BigEndian.Uint16(mgid[4:])).Full() }

// broadcastOf returns the MGID of an IPoIB group's broadcast group, which is IPv4's for IPv6 too (RFC 4391).
func broadcastOf(mgid mad.GID) mad.GID {
	broadcast := mad.GID{0xff, 0x10 | mgid[1]&0xf, 0x40, 0x1b, 12: 0xff, 0xff, 0xff, 0xff}
	binary.BigEndian.PutUint16(broadcast[4:], uint16(PartitionIn(mgid)))
	return broadcast
}

// followsBroadcast reports whether every kernel expects a group to have the broadcast group's parameters.
func (m multicast) followsBroadcast(k Key) bool {
	return k.IsIPoIB() && mad.GID(k.ID) != broadcastOf(k.ID)
}

// setLikeBroadcast creates an IPoIB group only as a kernel would. Kernels ask for exactly those parameters, so any
// others would lock them all out for as long as the group lasts.
func (m multicast) setLikeBroadcast(x *Exchange) error {
	mgid := broadcastOf(x.Key.ID)
	broadcast, exists, err := x.readGroup(groupMask, sa.MCMemberRecord{MGID: mgid})
	if err != nil {
		return err
	}
	var refusal error
	switch {
	case !exists:
		refusal = Reword(fmt.Sprintf("no such group, and an IPoIB group takes its parameters from the broadcast group %v, which does "+
			"not exist; give partition %v the flag ipoib in the SM, or choose another MGID", mgid, PartitionIn(mgid)), ErrNoGroup)
	case !x.Restoring:
		refusal = notLikeBroadcast(m.conflict(x.Wish, broadcast))
	}
	if refusal == nil {
		params := GroupRecord(broadcast)
		params.MLID = GroupRecord(x.Record).MLID
		err = m.create(x, params)
		if !errors.Is(err, sa.StatusInvalid) {
			return explainCreate(err)
		}
		refusal = explainCreate(err)
	}
	return m.joinOr(x, refusal) // someone else may have made it otherwise, and then joining does no further harm
}

// joinOr enters a group that this port must not create.
func (m multicast) joinOr(x *Exchange, refusal error) error {
	group, exists, err := x.LookUpGroup()
	switch {
	case err != nil:
		return err
	case !exists:
		return refusal
	case !x.Restoring:
		if err := m.conflict(x.Wish, group); err != nil {
			return err
		}
	}
	return m.join(x)
}

func notLikeBroadcast(conflict error) error {
	c := AsFault(conflict)
	if c == nil {
		return nil
	}
	return Reword(fmt.Sprintf("an IPoIB group must have its broadcast group's %s, which is %s, not %s; leave it out, or choose another MGID",
		c.Field, c.Have, c.Want), c, ErrNotLikeBroadcast)
}

// describesBroadcast reports whether a wish may create a broadcast group. Every host of the partition has to live with its
// parameters, so none that could lock one out is left to the SA.
func describesBroadcast(k Key, w Wish) bool {
	r := GroupRecord(w.Record)
	return r.QKey != 0 && r.MTU != 0 && r.Rate != 0 && cmp.Or(r.PKey, mad.DefaultPKey).SamePartition(PartitionIn(k.ID))
}

func (m multicast) joinBroadcast(x *Exchange) error {
	return m.joinOr(x, Reword(fmt.Sprintf("no such group, and every host of partition %v takes its parameters from this one; "+
		"give the partition the flag ipoib in the SM, or state the QKey, MTU, Rate and that PKey", PartitionIn(x.Key.ID)), ErrNoGroup))
}

// isRDMACMs knows by its signature the MGID that rdma_cm's UDP port space makes of an IP address.
func isRDMACMs(k Key) bool {
	signature := binary.BigEndian.Uint16(k.ID[2:])
	return signature == 0x4001 || signature == 0x6001
}

// setLikeRDMACM fills in what the holder has left open with what every rdma_cm program will ask for.
func (m multicast) setLikeRDMACM(x *Exchange) error {
	record, exists, err := x.readGroup(groupMask, sa.MCMemberRecord{MGID: broadcastOf(x.Key.ID)})
	if err != nil {
		return err
	}
	p, broadcast := GroupRecord(x.Wish.Record), GroupRecord(record)
	if exists {
		p.PKey = cmp.Or(p.PKey, broadcast.PKey)
	}
	if exists && x.Wish.Flags&Exact == 0 {
		p.QKey, p.SL = cmp.Or(p.QKey, kernelref.UDPQKey), cmp.Or(p.SL, broadcast.SL)
		p.TClass, p.FlowLabel = cmp.Or(p.TClass, broadcast.TClass), cmp.Or(p.FlowLabel, broadcast.FlowLabel)
	}
	return m.createOrJoin(x, p)
}
