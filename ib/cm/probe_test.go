package cm

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// A tap is a Snooper for the near node.
type tap struct {
	messages chan Snooped
	broken   chan struct{}
}

func (s *tap) ReadCM(ctx context.Context, m *Snooped) error {
	select {
	case *m = <-s.messages:
		return nil
	case <-s.broken:
		return errors.New("the module was unloaded")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func newTap() *tap { return &tap{messages: make(chan Snooped, 1<<14), broken: make(chan struct{})} }

func (w world) overhear() *tap {
	s := newTap()
	w.Tap(func(e testfabric.Entry) {
		if e.Class == mad.ClassCM && (e.From == near || e.To == near && e.Fate == testfabric.Carried) {
			s.messages <- Snooped{Sent: e.From == near, Data: e.Data}
		}
	})
	return s
}

// show makes the snooper see a message, and waits until it has been taken in.
func (s *tap) show(t *testing.T, sent bool, m Message) {
	data, err := Marshal(m, 0)
	require.NoError(t, err)
	s.messages <- Snooped{Sent: sent, Data: data}
	synctest.Wait()
}

// The communication IDs of connection i.
func nearID(i int) uint32 { return uint32(0xa000 + i) }
func farID(i int) uint32  { return uint32(0xb000 + i) }

// connectActively shows the handshake of connection i, begun by the near node on a QP.
func (s *tap) connectActively(t *testing.T, i int, qp uint32) {
	s.show(t, true, &REQ{LocalCommID: nearID(i), LocalQPN: qp})
	s.show(t, false, &REP{LocalCommID: farID(i), RemoteCommID: nearID(i), LocalQPN: qpn(far, i)})
	s.show(t, true, &RTU{LocalCommID: nearID(i), RemoteCommID: farID(i)})
}

// A farCM is the far node's connection manager. It treats a DREQ as Linux does, and may answer a LAP.
type farCM struct {
	mu          sync.Mutex
	open        map[uint32]uint32 // QPN by communication ID
	answersLAPs bool
	probes      int
}

func (w world) startFarCM(connections int, answersLAPs bool) *farCM {
	cm := &farCM{open: map[uint32]uint32{}, answersLAPs: answersLAPs}
	for i := range connections {
		cm.open[farID(i)] = qpn(far, i)
	}
	port, err := w.Port(far).Register(mad.Agent{Class: mad.ClassCM, ClassVersion: ClassVersion, Methods: []mad.Method{mad.MethodSend}})
	require.NoError(w.t, err)
	go func() {
		var p mad.Packet
		for port.Recv(w.t.Context(), &p) == nil {
			h, request, err := parse(p.Data)
			assert.NoError(w.t, err)
			if reply := cm.answer(request); reply != nil {
				p.Data, err = Marshal(reply, h.TID)
				assert.NoError(w.t, err)
				_ = port.Send(w.t.Context(), &p) // the test may be over
			}
		}
	}()
	return cm
}

func (cm *farCM) answer(request Message) Message {
	cm.mu.Lock()
	defer cm.mu.Unlock()
	cm.probes++
	switch m := request.(type) {
	case *DREQ:
		if qp, known := cm.open[m.RemoteCommID]; !known || qp == m.RemoteQPN {
			delete(cm.open, m.RemoteCommID)
			return &DREP{LocalCommID: m.RemoteCommID, RemoteCommID: m.LocalCommID}
		}
	case *LAP:
		status := APRSameAsPrimary
		if cm.open[m.RemoteCommID] != m.RemoteQPN {
			status = APRInvalidCommID
		}
		if cm.answersLAPs {
			return &APR{LocalCommID: m.RemoteCommID, RemoteCommID: m.LocalCommID, Status: status}
		}
	}
	return nil
}

func (cm *farCM) drop(i int) {
	cm.mu.Lock()
	defer cm.mu.Unlock()
	delete(cm.open, farID(i))
}

func (cm *farCM) counts() (open, probes int) {
	cm.mu.Lock()
	defer cm.mu.Unlock()
	return len(cm.open), cm.probes
}

func (w world) probed(probe Probe, i int) Connection {
	spec := connection(w.LID(far), near, far, i)
	spec.Probe = probe
	return spec
}

func withIDs(spec Connection, i int) Connection {
	spec.LocalCommID, spec.RemoteCommID = nearID(i), farID(i)
	return spec
}

func TestALAPAnsweredWithConnectionLostIsLost(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		peer := w.startFarCM(2, true)
		k := w.start(near, KeepAliveConfig{Snooper: w.overhear()})
		kept, dropped := mustWatch(t, k, withIDs(w.probed(LAPProbe, 0), 0)), mustWatch(t, k, withIDs(w.probed(LAPProbe, 1), 1))
		pass(1)
		requireFinding(t, foundAPR, dropped)
		peer.drop(1)
		pass(1)
		requireFinding(t, foundDisowned, dropped)
		requireAll(t, Alive, kept)
	})
}

func TestAnUnansweredLAPProvesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.startFarCM(0, false)
		c := mustWatch(t, w.start(near, KeepAliveConfig{Snooper: w.overhear()}), withIDs(w.probed(LAPProbe, 0), 0))
		pass(3)
		requireFinding(t, foundNoAPR, c)
	})
}

func TestTheDREQProbeFindsTheDroppedConnectionAmongMany(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		const n = 600 // more than a receive queue holds
		peer, snooper := w.startFarCM(n, false), w.overhear()
		k := w.start(near, KeepAliveConfig{Snooper: snooper})
		var conns []*Conn
		for i := range n {
			snooper.connectActively(t, i, qpn(near, i))
			conns = append(conns, mustWatch(t, k, w.probed(DREQProbe, i)))
		}
		pass(1)
		requireAll(t, Alive, conns...)
		peer.drop(0)
		pass(1)
		requireFinding(t, foundDisowned, conns[0])
		requireAll(t, Alive, conns[1:]...)
		w.SetLink(far, false)
		pass(2)
		requireAll(t, Unreachable, conns[1:]...)
	})
}

func TestTheDREQProbeDisconnectsNothingWhateverQPNsItIsGiven(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		mistakes := []uint32{qpn(far, 0), qpn(far, 1) + 1, qpn(far, 2) - 1, qpn(far, 3) ^ 1, qpn(far, 4) ^ 0xffffff, 2}
		peer := w.startFarCM(len(mistakes), false)
		k := w.start(near, KeepAliveConfig{Snooper: w.overhear()})
		for i, remote := range mistakes {
			spec := withIDs(w.probed(DREQProbe, i), i)
			spec.RemoteQPN = remote
			mustWatch(t, k, spec)
		}
		pass(100)
		open, probes := peer.counts()
		assert.Equal(t, len(mistakes), open)
		assert.Equal(t, 100*len(mistakes), probes)
		assert.False(t, connectable(probeQPN))
	})
}

func TestNoDREQIsSentBeforeTheRTU(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		peer, snooper := w.startFarCM(1, false), w.overhear()
		k := w.start(near, KeepAliveConfig{Snooper: snooper})
		snooper.show(t, true, &REP{LocalCommID: nearID(0), RemoteCommID: farID(0), LocalQPN: qpn(near, 0)})
		c := mustWatch(t, k, w.probed(DREQProbe, 0))
		pass(3)
		requireFinding(t, foundNoIDs, c)
		_, probes := peer.counts()
		assert.Zero(t, probes)
		snooper.show(t, false, &RTU{LocalCommID: farID(0), RemoteCommID: nearID(0)})
		pass(1.5)
		requireFinding(t, foundNoDREP, c)
	})
}

// The snooper may lag behind Watch, and the QP's previous connection is unknown to the peer.
func TestTheIDsOfAQPsPreviousConnectionNeverLoseTheNext(t *testing.T) {
	const previous = 7
	for name, catchUp := range map[string]func(*testing.T, *tap) finding{
		"the handshake comes late": func(t *testing.T, s *tap) finding {
			s.connectActively(t, 0, qpn(near, 0))
			return foundNoDREP
		},
		"so does the end of the previous one": func(t *testing.T, s *tap) finding {
			s.show(t, true, &DREQ{LocalCommID: nearID(previous), RemoteCommID: farID(previous), RemoteQPN: qpn(far, previous)})
			s.show(t, false, &DREP{LocalCommID: farID(previous), RemoteCommID: nearID(previous)})
			s.connectActively(t, 0, qpn(near, 0))
			return foundNoDREP
		},
		"the handshake was missed": func(_ *testing.T, s *tap) finding {
			s.messages <- Snooped{Gap: true}
			return foundNoIDs
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w world) {
				w.startFarCM(1, false)
				wire, late := w.overhear(), newTap()
				k := w.start(near, KeepAliveConfig{Snooper: late})
				late.connectActively(t, previous, qpn(near, 0))
				c := mustWatch(t, k, w.probed(DREQProbe, 0))
				pass(1)
				requireFinding(t, foundDeaf, c)
				want := catchUp(t, late)
				go func() {
					for m := (Snooped{}); wire.ReadCM(t.Context(), &m) == nil; {
						late.messages <- m
					}
				}()
				pass(2)
				requireFinding(t, want, c)
			})
		})
	}
}

func TestAnEndedHandshakeIsForgotten(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		snooper := newTap()
		k := w.start(near, KeepAliveConfig{Snooper: snooper})
		snooper.connectActively(t, 0, qpn(near, 0))
		snooper.show(t, false, &DREQ{LocalCommID: farID(0), RemoteCommID: nearID(0), RemoteQPN: probeQPN})
		assert.Len(t, k.overheard.byQPN, 1, "the peer's probe ends nothing")
		snooper.show(t, false, &DREQ{LocalCommID: farID(0), RemoteCommID: nearID(0), RemoteQPN: qpn(near, 0)})
		snooper.show(t, true, &REQ{LocalCommID: nearID(1), LocalQPN: qpn(near, 1)})
		snooper.show(t, false, &REJ{RemoteCommID: nearID(1), Reason: RejectInvalidServiceID})
		assert.Empty(t, k.overheard.byQPN)
		assert.Empty(t, k.overheard.byLocalID)
	})
}

func TestSilenceMeansNothingOnceTheSnooperHasStopped(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.startFarCM(1, false)
		snooper := w.overhear()
		c := mustWatch(t, w.start(near, KeepAliveConfig{Snooper: snooper}), withIDs(w.probed(DREQProbe, 0), 0))
		pass(1)
		requireAll(t, Alive, c)
		close(snooper.broken)
		pass(1)
		requireFinding(t, finding{Unknown, "the snooper has stopped: the module was unloaded"}, c)
	})
}

func TestNoProbeIsSentForWhatThePeersKeepAliveAnswers(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		peer := w.startFarCM(1, false)
		w.start(far, KeepAliveConfig{Table: farTable(1)})
		c := mustWatch(t, w.start(near, KeepAliveConfig{Snooper: w.overhear()}), withIDs(w.probed(DREQProbe, 0), 0))
		pass(5)
		requireFinding(t, foundOpen, c)
		_, probes := peer.counts()
		assert.Zero(t, probes)
	})
}
