package share

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// A rawMember speaks to the first epoch's owner frame by frame.
type rawMember struct {
	frameReader
	t *testing.T
}

func (s *scene) dial() *rawMember {
	conn, err := s.folder.Dial("socket.1")
	require.NoError(s.t, err)
	return &rawMember{frameReader{conn: conn, limit: maxOwnerFrame}, s.t}
}

func (s *scene) greet() *rawMember {
	own := newSecret()
	_, err := s.folder.Lock(clientFile(own.id()), nil)
	require.NoError(s.t, err)
	r := s.dial()
	r.send(frame{verb: verbHello, version: protocolVersion + 1, secret: own})
	require.EqualValues(s.t, protocolVersion, r.await(verbWelcome).version, "a newer member is told what to speak")
	return r
}

func (r *rawMember) send(f frame) { require.NoError(r.t, r.conn.Write(f.appendTo(nil), nil)) }

func (r *rawMember) await(v verb) (f frame) {
	for f.verb != v {
		require.NoError(r.t, r.next(&f))
	}
	return f
}

// rest reads to the end of the connection, and returns how much that was.
func (r *rawMember) rest() int64 {
	require.NoError(r.t, r.conn.SetReadDeadline(time.Now().Add(2*helloTime)))
	n, err := io.Copy(io.Discard, r.conn)
	require.NoError(r.t, err, "the owner should have closed the connection")
	return n
}

// withBystanders checks that a story costs the owner and a member nothing.
func withBystanders(t *testing.T, story func(t *testing.T, s *scene)) {
	t.Helper()
	stage(t, func(t *testing.T, s *scene) {
		owner, member := s.join(), s.join()
		handles := []*Handle{acquire(t, owner, groupWish(t, 1)), acquire(t, member, groupWish(t, 2))}
		story(t, s)
		start := time.Now()
		acquire(t, member, groupWish(t, 3))
		require.Zero(t, time.Since(start))
		require.EqualValues(t, 1, owner.Stats().Epoch)
		for _, h := range handles {
			require.Equal(t, table.Held, h.Snapshot().Status)
			require.Zero(t, h.Snapshot().Restores)
			require.NotZero(t, s.JoinState(1, h.hold.wish.Key.ID))
		}
	})
}

func TestBadInputCostsOnlyItsConnection(t *testing.T) {
	for name, input := range map[string][]byte{
		"text":            []byte("GET / HTTP/1.1\r\n\r\n"),
		"empty frame":     {0, 0},
		"oversized frame": be.AppendUint16(nil, maxMemberFrame+1),
		"unknown verb":    {0, 1, 0x55},
		"short hold":      {0, 2, byte(verbHold), 1},
		"an owner's verb": (&frame{verb: verbReleased}).appendTo(nil),
		"stranger":        (&frame{verb: verbHello, version: protocolVersion}).appendTo(nil),
	} {
		t.Run(name, func(t *testing.T) {
			withBystanders(t, func(t *testing.T, s *scene) {
				start := time.Now()
				for _, r := range []*rawMember{s.dial(), s.greet()} {
					require.NoError(t, r.conn.Write(input, nil))
					r.rest()
				}
				require.Zero(t, time.Since(start))
			})
		})
	}
}

func TestMalformedWishesAreRefused(t *testing.T) {
	withBystanders(t, func(t *testing.T, s *scene) {
		r := s.greet()
		for k := range kind.Kind(5) {
			r.send(frame{verb: verbHold, serial: 1, wish: kind.Wish{Key: kind.Key{Kind: k}, Parts: 0xff, Record: "x"}, state: table.State{Status: table.Held}})
			require.Equal(t, table.Refused, r.await(verbChanged).state.Status)
		}
	})
}

func TestMemberCannotReleaseAnothersHolds(t *testing.T) {
	withBystanders(t, func(_ *testing.T, s *scene) {
		r := s.greet()
		r.send(frame{verb: verbSynced})
		for serial := range uint64(4) {
			r.send(frame{verb: verbRelease, serial: serial})
			r.await(verbReleased)
		}
		pass(time.Minute)
	})
}

func TestFloodFromAMemberThatNeverReadsEndsAtTheBacklogLimit(t *testing.T) {
	for _, v := range []verb{verbRelease, verbStatus} {
		withBystanders(t, func(t *testing.T, s *scene) {
			r := s.greet()
			burst := bytes.Repeat((&frame{verb: v}).appendTo(nil), 1000)
			for sent := 0; r.conn.Write(burst, nil) == nil; sent += len(burst) {
				require.Less(t, sent, 3*backlogBase)
			}
			require.Less(t, r.rest(), int64(backlogBase))
		})
	}
}

func TestTooManyClientsAreRefusedAndSilentOnesDropped(t *testing.T) {
	withBystanders(t, func(t *testing.T, s *scene) {
		silent := make([]*rawMember, MaxClients-1)
		for i := range silent {
			silent[i] = s.dial()
		}
		late := s.join()
		require.ErrorIs(t, late.Acquire(t.Context(), groupWish(t, 4), new(Handle), nil), kind.ErrLimit)
		for _, r := range silent {
			require.Zero(t, r.rest())
		}
		pass(0)
		acquire(t, late, groupWish(t, 4))
	})
}

// impersonate runs an owner of epoch 1 that says the same to everyone and hangs up, and counts the connections.
func (s *scene) impersonate(answer []byte) (connections chan rundir.Conn) {
	_, err := s.folder.Lock("epoch.1", nil)
	require.NoError(s.t, err)
	listener, err := s.folder.Listen("socket.1")
	require.NoError(s.t, err)
	s.t.Cleanup(listener.Close)
	connections = make(chan rundir.Conn, 1000)
	go func() {
		for conn, err := listener.Accept(); err == nil && len(connections) < cap(connections); conn, err = listener.Accept() {
			conn.TryWrite(answer)
			conn.Close()
			connections <- conn
		}
	}()
	return connections
}

func TestOwnerOfAnotherProtocolIsAClearError(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		s.impersonate((&frame{verb: verbWelcome, version: protocolVersion + 1}).appendTo(nil))
		require.ErrorIs(t, s.join().Acquire(t.Context(), groupWish(t, 1), new(Handle), nil), errors.ErrUnsupported)
	})
}

func TestMemberDoesNotSpinOnAnOwnerThatKeepsHangingUp(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		connections := s.impersonate((&frame{verb: verbWelcome, version: protocolVersion}).appendTo(nil))
		s.join()
		require.Less(t, len(connections), 30)
	})
}

func TestStatusLeavesOutADeadClientWhoseConnectionIsStillOpen(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		owner, dead := s.join(), s.join()
		acquire(t, dead, groupWish(t, 1))
		pass(0)
		dead.source.(*elector).self.locks[0].Close()
		status, err := owner.Status(t.Context())
		require.NoError(t, err)
		require.Len(t, status.Clients, 1)
		pass(0)
		require.Zero(t, s.Totals())
	})
}

func TestMemberCanRepeatAsManyReleasesAsItCanHaveHolds(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		listener, err := s.folder.Listen("socket.1")
		require.NoError(t, err)
		defer listener.Close()
		l := remoteLink{out: &outbox{conn: s.dial().conn}}
		defer l.out.close()
		for serial := range uint64(table.MaxHoldsPerClient) {
			l.Release(serial)
		}
		conn, err := listener.Accept()
		require.NoError(t, err)
		in := frameReader{conn: conn, limit: maxMemberFrame}
		for f := new(frame); f.serial < table.MaxHoldsPerClient-1; {
			require.NoError(t, in.next(f))
		}
	})
}

// This runs in real time, since a bubble's clock stands still while a goroutine waits for a mutex.
func TestNewOwnerBeatsWhileItClaimsItsOwnHolds(t *testing.T) {
	s := &scene{Fabric: testfabric.New(testfabric.Config{}), t: t}
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	s.folder = s.memory.Process()
	listening, proceed := make(chan struct{}), make(chan struct{})
	awaitTest := sync.OnceFunc(func() {
		close(listening)
		<-proceed
	})
	folder := s.memory.Process()
	folder.Step = func(op string) {
		if op == "replace journal.1" {
			awaitTest()
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	m := Join(ended, Config{Port: s.Port(1), Folder: folder})
	defer func() { require.NoError(t, m.Close(t.Context(), 0)) }()
	<-listening
	m.sendMu.Lock() // stands for very many claims, in turn with those of every other client
	defer m.sendMu.Unlock()
	close(proceed)

	r := s.greet()
	r.await(verbBeat) // comes with the Welcome
	require.NoError(t, r.conn.SetReadDeadline(time.Now().Add(takeoverTime)))
	r.await(verbBeat)
}

func TestMemberOfProtocol1IsToldToRebuildAndKeepsItsRecords(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		own := newSecret()
		lock, err := s.folder.Lock(clientFile(own.id()), nil)
		require.NoError(t, err)
		s.join()
		r := s.dial()
		r.send(frame{verb: verbHello, version: protocolVersion, secret: own})
		r.send(frame{verb: verbHold, serial: 1, wish: groupWish(t, 1)})
		r.await(verbChanged)
		r.conn.Close()

		r = s.dial()
		r.send(frame{verb: verbHello, version: 1, secret: own})
		refusal := r.await(verbRefuse).state.Fault
		require.ErrorIs(t, refusal, errors.ErrUnsupported)
		require.ErrorContains(t, refusal, "rebuild it")
		pass(time.Minute)
		require.Equal(t, 1, s.Totals().Memberships)
		lock.Close()
		pass(time.Second)
		require.Zero(t, s.Totals())
	})
}

func TestOwnerOfProtocol1IsRefusedAndLeftAlone(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		s.impersonate((&frame{verb: verbWelcome, version: 1}).appendTo(nil))
		err := s.join().Acquire(t.Context(), groupWish(t, 1), new(Handle), nil)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, "rebuild it")
		pass(time.Minute)
		require.Zero(t, s.Count(mad.MethodSet, sa.AttrMCMemberRecord))
	})
}
