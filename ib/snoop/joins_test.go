package snoop

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

func TestOnlyAnOutsidersAcceptedJoinOfThisPortCounts(t *testing.T) {
	asked := sa.MCMemberRecord{PortGID: deleterGID, JoinState: sa.NonMember}
	answer := sa.MCMemberRecord{MGID: mad.GID{0xff, 15: 1}, PortGID: deleterGID, QKey: 7, JoinState: sa.FullMember | sa.NonMember}
	joined := answer
	joined.JoinState = asked.JoinState
	for name, c := range map[string]struct {
		outsider int
		method   mad.Method
		request  sa.MCMemberRecord
		status   mad.Status
		want     []move
	}{
		"a join":                      {9, mad.MethodSet, asked, 0, []move{{9, false, joined}}},
		"a leave, even if refused":    {9, mad.MethodDelete, asked, sa.StatusInvalid, []move{{9, true, asked}, {9, true, asked}}},
		"a refused join":              {9, mad.MethodSet, asked, sa.StatusInvalid, nil},
		"a query":                     {9, mad.MethodGet, asked, 0, nil},
		"the kernel's, or Madrigal's": {0, mad.MethodSet, asked, 0, nil},
		"for another port":            {9, mad.MethodSet, sa.MCMemberRecord{PortGID: mad.MustParseGID("fe80::2"), JoinState: 1}, 0, nil},
	} {
		js, sent := newJoins(deleterGID.GUID()), saEvent(t, Sent, c.method, 0, &c.request, time.Time{})
		sent.outsider = c.outsider
		answered := saEvent(t, Received, mad.MethodGetResp, c.status, &answer, time.Time{})
		var got []move
		// An SM on the same port receives the request, and an answer can come twice.
		for _, e := range []*Event{sent, saEvent(t, Received, c.method, 0, &c.request, time.Time{}), answered, answered} {
			if m, ok := js.see(e); ok {
				got = append(got, m)
			}
		}
		require.Equal(t, c.want, got, name)
	}
}

func TestUnansweredJoinsAreForgottenOldestFirst(t *testing.T) {
	js, record := newJoins(deleterGID.GUID()), &sa.MCMemberRecord{PortGID: deleterGID, JoinState: sa.FullMember}
	e := saEvent(t, Sent, mad.MethodSet, 0, record, time.Time{})
	e.outsider = 9
	h := e.Header()
	for h.TID = range uint64(2*maxAwaited + 1) {
		require.NoError(t, h.Encode(e.MAD[:]))
		js.see(e)
	}
	for tid, want := range map[uint64]bool{maxAwaited - 1: false, maxAwaited: true, 2 * maxAwaited: true} {
		_, awaited := js.take(tid)
		require.Equal(t, want, awaited, tid)
	}
}
