package cm

import (
	"container/list"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// What a responder keeps for its askers. Forgetting a session costs its asker a new listing, and nothing else.
const (
	maxSessions       = 1 << 16
	maxSessionEntries = 1 << 20 // in all sessions
	sessionLifetime   = 3 * longestInterval
)

type sessionKey struct {
	asker mad.LID
	id    uint64
}

// A session is the connections that one asker has listed. It spares the responder from knowing where each QP leads,
// which the kernel's table does not say.
type session struct {
	key        sessionKey
	generation uint32
	entries    map[pair]answers
	used       time.Duration
	// freshUntil is when the latest answers stop being reused.
	freshUntil time.Duration
}

type answers struct{ told, latest answer }

// sessions is a cache that drops the least recently used.
type sessions struct {
	byKey   map[sessionKey]*list.Element
	byUse   list.List // of *session, oldest first
	entries int
}

// find returns nil if the session is not held in that generation.
func (t *sessions) find(key sessionKey, generation uint32, now time.Duration) *session {
	t.trim(now)
	e := t.byKey[key]
	if e == nil || e.Value.(*session).generation != generation {
		return nil
	}
	t.byUse.MoveToBack(e)
	s := e.Value.(*session)
	s.used = now
	return s
}

// open is find that makes the session if need be. It returns nil for a late request of an earlier generation.
func (t *sessions) open(key sessionKey, generation uint32, now time.Duration) *session {
	if s := t.find(key, generation, now); s != nil {
		return s
	}
	if e := t.byKey[key]; e != nil {
		if int32(generation-e.Value.(*session).generation) < 0 {
			return nil
		}
		t.drop(e)
	}
	if t.byKey == nil {
		t.byKey = map[sessionKey]*list.Element{}
	}
	s := &session{key: key, generation: generation, entries: map[pair]answers{}, used: now}
	t.byKey[key] = t.byUse.PushBack(s)
	return s
}

// record notes what s's asker is told.
func (t *sessions) record(s *session, e entry) {
	before := len(s.entries)
	if e.answer == answerForget {
		delete(s.entries, e.pair)
	} else if _, held := s.entries[e.pair]; held || before < maxPerPeer {
		s.entries[e.pair] = answers{told: e.answer, latest: e.answer}
	}
	t.entries += len(s.entries) - before
}

func (t *sessions) trim(now time.Duration) {
	for e := t.byUse.Front(); e != nil; e = t.byUse.Front() {
		if len(t.byKey) <= maxSessions && t.entries <= maxSessionEntries && now-e.Value.(*session).used < sessionLifetime {
			return
		}
		t.drop(e)
	}
}

func (t *sessions) drop(e *list.Element) {
	s := t.byUse.Remove(e).(*session)
	delete(t.byKey, s.key)
	t.entries -= len(s.entries)
}
