package cm

import (
	"context"
	"fmt"
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// An askerSession mirrors the list that the peer's responder keeps for us.
type askerSession struct {
	id         uint64
	generation uint32
	told       map[pair]answer
}

func (s *askerSession) digest() (sum uint64) {
	for p, a := range s.told {
		sum += entry{p, a}.hash(s.id)
	}
	return sum
}

// ask reports what the peer's responder says of each of conns. While nothing changes that takes one Summary.
func (p *peer) ask(ctx context.Context, conns []*Conn, report func(*Conn, finding)) error {
	s := &p.asking
	// The first Summary may name a few changed connections, which are then listed. If the second still differs, or
	// either names none, the lists are exchanged in full.
	for range 2 {
		wasEmpty := len(s.told) == 0
		if err := p.list(ctx, conns, report); err != nil || wasEmpty {
			return err
		}
		request := frame{digest: s.digest()}
		if p.holdsAll(ctx, conns) {
			request.flags = flagHolds
		}
		reply, err := p.call(ctx, attrSummary, request)
		if err != nil {
			return err
		}
		if reply.digest == request.digest {
			for _, c := range conns {
				if a, ok := s.told[c.pair()]; ok {
					report(c, c.evidence.weigh(a, reply.identity, reply.flags&flagPortWide != 0))
				}
			}
			return nil
		}
		if len(reply.entries) == 0 {
			break
		}
		for _, c := range conns {
			if slices.ContainsFunc(reply.entries, func(e entry) bool { return e.pair == c.pair() }) {
				c.listed = false
			}
		}
	}
	s.generation++
	clear(s.told)
	for _, c := range conns {
		c.listed = false
	}
	return p.list(ctx, conns, report)
}

// list brings the peer's session in line with conns, and reports its answers for those that it did not hold.
func (p *peer) list(ctx context.Context, conns []*Conn, report func(*Conn, finding)) error {
	told := p.asking.told
	wanted := p.unended(conns)
	// Removals go first, so that the session stays within its limit.
	var changes []entry
	for pair := range told {
		if wanted[pair] == nil {
			changes = append(changes, entry{pair, answerForget})
		}
	}
	for pair, c := range wanted {
		if !c.listed {
			changes = append(changes, entry{pair: pair})
		}
	}
	for page := range slices.Chunk(changes, maxEntries) {
		reply, err := p.call(ctx, attrList, frame{entries: page})
		if err != nil {
			return err
		}
		if !slices.EqualFunc(page, reply.entries, func(a, b entry) bool { return a.pair == b.pair }) {
			return fmt.Errorf("%w: the peer answered for other connections than were asked about", mad.ErrMalformed)
		}
		for _, e := range reply.entries {
			c := wanted[e.pair]
			if c == nil {
				delete(told, e.pair)
				continue
			}
			told[e.pair], c.listed = e.answer, true
			report(c, c.evidence.weigh(e.answer, reply.identity, reply.flags&flagPortWide != 0))
		}
	}
	return nil
}

func (p *peer) unended(conns []*Conn) map[pair]*Conn {
	p.k.mu.Lock()
	defer p.k.mu.Unlock()
	byPair := make(map[pair]*Conn, len(conns))
	for _, c := range conns {
		if !c.ended {
			byPair[c.pair()] = c
		}
	}
	return byPair
}

// holdsAll reports whether we would answer "open" for every connection in the session. If so, our Summary tells the
// peer all that its own would.
func (p *peer) holdsAll(ctx context.Context, conns []*Conn) bool {
	held := 0
	for _, c := range conns {
		if _, ok := p.asking.told[c.pair()]; !ok {
			continue
		}
		if p.k.answerFor(ctx, p.addr.LID, pair{asker: c.spec.RemoteQPN, responder: c.spec.LocalQPN}) != answerOpen {
			return false
		}
		held++
	}
	return held == len(p.asking.told)
}

func (p *peer) call(ctx context.Context, attr mad.AttrID, request frame) (frame, error) {
	request.session, request.generation = p.asking.id, p.asking.generation
	var raw mad.Reply
	err := p.k.exchange.Do(ctx, &mad.Request{To: p.addr, Method: mad.MethodGet, Attr: attr, Data: request.encode()}, &raw)
	if err != nil {
		return frame{}, err
	}
	reply, err := decodeFrame(raw.Data)
	if err != nil {
		return frame{}, err
	}
	// Requests carry no identity, so this also catches a service that sends back whatever it gets.
	if reply.session != request.session || reply.generation != request.generation || reply.port == 0 {
		return frame{}, fmt.Errorf("%w: another service answers under OUI %#06x; choose another", mad.ErrMalformed, p.k.cfg.OUI)
	}
	p.answers = true
	return reply, nil
}
