package acm

import (
	"encoding/binary"
	"io"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

const library, tool = true, false

func (w *world) byGID(node int) []byte { return pathEntry(0, sa.PathRecord{DGID: w.GID(node)}) }

func TestEveryKindOfAddressGetsThePath(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		c := w.dial(tool)
		source := appendIP(nil, flagSource, nearIP)
		for name, x := range map[string]struct{ request, rest []byte }{
			"GID":          {w.byGID(far), nil},
			"GIDs":         {pathEntry(0, sa.PathRecord{SGID: w.GID(near), DGID: w.GID(far)}), nil},
			"LIDs":         {pathEntry(0, sa.PathRecord{SLID: w.LID(near), DLID: w.LID(far), Reversible: true, NumbPath: 1}), nil},
			"name":         {nameEntry(flagDestination, "FAR"), nil},
			"names":        {slices.Concat(nameEntry(flagSource, "near"), nameEntry(flagDestination, "far")), nil},
			"IPs":          {appendIP(slices.Clone(source), flagDestination, farIP), nil},
			"IP":           {appendIP(nil, flagDestination, farIP), source},
			"wildcard, IP": {appendIP(appendIP(nil, flagSource, netip.IPv4Unspecified()), flagDestination, farIP), source},
		} {
			path, rest, status := c.resolve(x.request)
			require.Zero(t, status, name)
			assert.Equal(t, []mad.LID{w.LID(near), w.LID(far)}, []mad.LID{path.SLID, path.DLID}, name)
			assert.Equal(t, string(x.rest), string(rest), name)
		}
		assert.Equal(t, 2, w.pathQueries(), "one by GID and one by LID")
	})
}

func TestWhatHasNoPathSaysWhy(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		c := w.dial(tool)
		to := appendIP(nil, flagDestination, farIP)
		for name, x := range map[string]struct {
			request []byte
			want    status
		}{
			"nothing":        {nil, statusBadDestination},
			"half an entry":  {to[:8], statusInvalid},
			"two ends":       {slices.Concat(to, to), statusInvalid},
			"no role":        {appendIP(nil, 0, farIP), statusInvalid},
			"mixed":          {slices.Concat(nameEntry(flagSource, "near"), to), statusBadSource},
			"foreign GID":    {pathEntry(0, sa.PathRecord{SGID: w.GID(3), DGID: w.GID(far)}), statusBadSource},
			"foreign LID":    {pathEntry(0, sa.PathRecord{SLID: w.LID(3), DLID: w.LID(far)}), statusBadSource},
			"foreign IP":     {slices.Concat(appendIP(nil, flagSource, farIP), to), statusBadSource},
			"unknown source": {slices.Concat(nameEntry(flagSource, "who"), nameEntry(flagDestination, "far")), statusBadSource},
			"unknown name":   {nameEntry(flagDestination, "who"), statusBadDestination},
			"unknown GID":    {pathEntry(0, sa.PathRecord{DGID: mad.MustParseGID("fe80::dead")}), statusNoData},
			"partition":      {pathEntry(0, sa.PathRecord{DGID: w.GID(far), PKey: 0x8005}), statusNoData},
			"no route":       {appendIP(nil, flagDestination, netip.MustParseAddr("198.51.100.1")), statusBadDestination},
			"no neighbour":   {appendIP(nil, flagDestination, netip.MustParseAddr("192.0.2.9")), statusTimedOut},
		} {
			assert.Equal(t, x.want, c.status(x.request), name)
		}
		w.PauseSM()
		began := time.Now()
		assert.Equal(t, statusTimedOut, c.status(w.byGID(far)))
		assert.Equal(t, time.Second, time.Since(began))
	})
}

func TestAnAddressThatMovesIsFollowedWithinASecond(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		c, request := w.dial(library), appendIP(nil, flagDestination, farIP)
		require.Zero(t, c.status(request))
		opens := w.network.opens
		require.Zero(t, c.status(request))
		assert.Equal(t, opens, w.network.opens)
		w.network.neighbours[farIP] = w.GID(3)
		pass(time.Second)
		path, _, _ := c.resolve(request)
		assert.Equal(t, w.LID(3), path.DLID)
	})
}

func TestLibrdmacmGetsNoPathInAPartitionThatItDidNotName(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		c := w.dial(library)
		assert.Zero(t, c.status(w.byGID(far)))
		w.SetPKeys(near, 0xffff, 0x8001)
		pass(time.Second)
		assert.Equal(t, statusNoData, c.status(w.byGID(far)))
		assert.Zero(t, c.status(appendIP(nil, flagDestination, farIP)), "an IP address has its interface's partition")
		assert.Zero(t, w.dial(tool).status(w.byGID(far)))
	})
}

func TestAnAddressOnSeveralInterfacesGetsNoPath(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.SetPKeys(near, 0xffff, 0x8001)
		w.network.more = []ipoibInterface{{index: 8, gid: w.GID(near), pkey: 0x8001, addresses: []netip.Addr{nearIP}}}
		c := w.dial(library)
		assert.Equal(t, statusBadSource, c.status(appendIP(nil, flagSource, nearIP), appendIP(nil, flagDestination, farIP)))
		assert.Zero(t, c.status(appendIP(nil, flagDestination, farIP)), "the route names one of them")
	})
}

func TestLibrdmacmGetsNoPathFromAnSAThatMayHaveTurnedQoSOn(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		c := w.dial(library)
		require.Zero(t, c.status(w.byGID(far)))
		w.SetFaults(testfabric.Faults{Loss: 1, Class: mad.ClassSA, Attr: mad.AttrClassPortInfo})
		w.client.Paths().MarkStale()
		for range 30 {
			require.Equal(t, statusTimedOut, c.status(w.byGID(far)))
			pass(time.Second)
		}
		w.SetFaults(testfabric.Faults{})
		pass(time.Minute)
		assert.Zero(t, c.status(w.byGID(far)))
	})
}

func TestTheSAIsAskedWhenTheCacheCannotAnswer(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		c := w.dial(tool)
		cached, _, _ := c.resolve(w.byGID(far))
		path, _, _ := c.resolve(pathEntry(0, sa.PathRecord{DGID: w.GID(far), SL: 4}))
		assert.EqualValues(t, 4, path.SL)
		assert.Zero(t, c.status(pathEntry(flagAskSA, cached)))
		require.NoError(t, w.SetLID(far, 99))
		path, _, _ = c.resolve(pathEntry(flagAskSA, sa.PathRecord{DGID: w.GID(far)}))
		assert.EqualValues(t, 99, path.DLID)
		assert.Equal(t, 4, w.pathQueries())
	})
}

func TestAClientThatWillNotWaitIsAnsweredTheNextTime(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		c, request := w.dial(library), appendIP(nil, flagDestination|flagNoWait, farIP)
		assert.Equal(t, statusNoData, c.status(request))
		pass(100 * time.Millisecond)
		assert.Zero(t, c.status(request))
	})
}

func TestFramesMayComeInPiecesOrTogether(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		c, request := w.dial(tool), frame(opResolve, w.byGID(far))
		want := c.exchange(request)
		for _, b := range request[:len(request)-1] {
			_, err := c.Write([]byte{b})
			require.NoError(t, err)
		}
		assert.Equal(t, want, c.exchange(slices.Concat(request[len(request)-1:], request)))
		again := make([]byte, len(want))
		_, err := io.ReadFull(c, again)
		require.NoError(t, err)
		assert.Equal(t, want, again)
		pass(time.Hour)
		assert.Equal(t, want, c.exchange(request), "an idle connection stays")
	})
}

func TestBadClientsHarmNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		good := frame(opResolve, w.byGID(far))
		tooLong := slices.Clone(good)
		binary.NativeEndian.PutUint16(tooLong[6:], maxFrameSize+1)
		for _, garbage := range [][]byte{[]byte("GET / HTTP/1.1\r\n\r\n"), tooLong, good[:5], good[:40]} {
			c := w.dial(library)
			assert.EqualValues(t, statusInvalid, c.exchange(garbage)[2])
			_, err := c.Read(make([]byte, 1))
			require.ErrorIs(t, err, io.EOF)
		}
		_, err := w.dial(library).Write(good) // and it never reads
		require.NoError(t, err)

		c := w.dial(library)
		assert.EqualValues(t, statusInvalid, c.exchange(frame(9))[2])
		assert.Zero(t, c.status(w.byGID(far)))
		assert.EqualValues(t, 5, w.server.malformed.Load())
	})
}

func TestAFloodOfMissesIsBoundedAndHarmsNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		next := 0
		flood := func(who peer) (asked int) {
			c := w.dialAs(who, tool)
			defer c.Close()
			for ; ; asked++ {
				next++
				if c.status(pathEntry(0, sa.PathRecord{DGID: w.GID(far), TClass: uint8(next), QoSClass: uint16(next >> 8)})) != 0 {
					return asked
				}
			}
		}
		assert.Equal(t, 2048, flood(peer{1000, 1}))
		assert.Zero(t, flood(peer{1000, 1}), "connecting again refills nothing")
		assert.Equal(t, 2048, flood(peer{1000, 2}), "the user's other process is not harmed")
		assert.Zero(t, flood(peer{1000, 3}))
		assert.Equal(t, []int{4096, 4096}, []int{w.pathQueries(), w.counts().Cache.Entries})

		assert.Zero(t, w.dialAs(peer{1001, 4}, library).status(w.byGID(far)))
		assert.Zero(t, w.dial(library).status(w.byGID(far)), "hits are free")
		pass(time.Second)
		assert.Equal(t, 20, flood(peer{1000, 3}))
	})
}

func TestConnectionsAreBounded(t *testing.T) {
	q := newQuotas()
	fill := func(who peer) (tickets []ticket) {
		for t := q.admit(who); t != nil; t = q.admit(who) {
			tickets = append(tickets, t)
		}
		return tickets
	}
	first := fill(peer{0, 1})
	assert.Len(t, first, 8)
	assert.Len(t, fill(peer{uid: 0}), 1024-8)
	for uid := range uint32(6) {
		assert.Len(t, fill(peer{uid: 1 + uid}), 1024)
	}
	for uid := range uint32(64) {
		assert.Len(t, fill(peer{uid: 100 + uid}), 16, "room is kept for newcomers")
	}
	assert.Nil(t, q.admit(peer{uid: 999}))
	q.release(first[0])
	assert.NotNil(t, q.admit(peer{uid: 999}))
}

func TestAccountsOfPastClientsAreBounded(t *testing.T) {
	q := newQuotas()
	for n := range 5 * maxIdleAccounts {
		ticket := q.admit(peer{uint32(n), int32(n + 1)})
		require.True(t, q.charge(ticket))
		q.release(ticket)
		require.LessOrEqual(t, max(len(q.users.accounts), len(q.processes.accounts)), 2*maxIdleAccounts)
	}
}

func TestEndpointsAndCountersEnd(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.SetPKeys(near, 0xffff, 0, 0x8001, 0x0001)
		pass(time.Second) // the event makes paths stale
		c := w.dial(tool)
		require.Zero(t, c.status(w.byGID(far)))
		require.Zero(t, c.status(w.byGID(far)))
		ask := func(operation byte, arguments ...byte) []byte {
			request := frame(operation)
			copy(request[3:], arguments)
			return c.exchange(request)
		}
		first := ask(opEndpoints, 1, 1)[headerSize:]
		assert.Equal(t, []byte{1, 1, 0, 0, 0xff, 0xff, 0, 2}, first[8:16])
		assert.Equal(t, []string{"madrigal", "near", "192.0.2.1"}, []string{beforeNUL(first[16:]), beforeNUL(first[80:]), beforeNUL(first[144:])})
		assert.Equal(t, []byte{0x80, 0x01}, ask(opEndpoints, 2, 1)[headerSize+12:][:2])
		for _, arguments := range [][]byte{{3, 1}, {0, 1}, {1, 2}} {
			assert.NotZero(t, ask(opEndpoints, arguments...)[2])
		}
		var counters [7]uint64
		_, err := binary.Decode(ask(opCounters)[headerSize:], binary.BigEndian, &counters)
		require.NoError(t, err)
		assert.Equal(t, [7]uint64{1: 2, 5: 1, 6: 1}, counters)
		assert.NotZero(t, ask(opCounters, 0, 3)[2])
	})
}

func TestTheHostsFileIsFollowed(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		require.Zero(t, w.dial(tool).status(nameEntry(flagDestination, "far")))
		require.NoError(t, os.WriteFile(w.hosts, []byte("new "+w.GID(3).String()+"\nbad\n"), 0o600))
		assert.Equal(t, statusBadDestination, w.dial(tool).status(nameEntry(flagDestination, "far")))
		assert.Zero(t, w.dial(tool).status(nameEntry(flagDestination, "new")))
		assert.Contains(t, w.server.socket.warnings()[0], "hosts:2: a line needs a name and a GID")
	})
}

// FuzzSocket sends any bytes, and wants whole replies and a server that still works.
func FuzzSocket(f *testing.F) {
	f.Add(frame(opResolve, pathEntry(flagAskSA, sa.PathRecord{DLID: 3, SL: 1})))
	f.Add(frame(opResolve, appendIP(nil, flagSource, nearIP), appendIP(nil, flagDestination, farIP)))
	f.Add(slices.Concat(frame(opCounters, nameEntry(flagSource, "near")), frame(opEndpoints), frame(opResolve, nameEntry(flagDestination, "far"))))
	f.Fuzz(func(t *testing.T, sent []byte) {
		simulate(t, func(t *testing.T, w *world) {
			c := w.dial(library)
			go func() { _, _ = c.Write(sent) }()
			for reply := make([]byte, 1<<16); ; {
				_ = c.SetReadDeadline(time.Now().Add(2 * patience))
				n, err := c.Read(reply)
				if err != nil {
					break
				}
				size, _ := (*header)(reply).frameSize()
				require.Equal(t, n, size)
			}
			require.Zero(t, w.dial(tool).status(w.byGID(far)))
		})
	})
}
