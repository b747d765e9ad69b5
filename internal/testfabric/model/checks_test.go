package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// checkNoEarlyLeave sees each MAD as it is sent.
func (m *model) checkNoEarlyLeave(e testfabric.Entry) {
	var removes func(c *claim) bool
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case e.Is(mad.MethodDelete, sa.AttrMCMemberRecord):
		var r sa.MCMemberRecord
		assert.NoError(m.t, r.Decode(e.Record()))
		removes = func(c *claim) bool { return c.group.MGID == r.MGID && r.JoinState&(c.group.State|ib.FullMember) != 0 }
	case e.Is(mad.MethodDelete, sa.AttrServiceRecord):
		var r sa.ServiceRecord
		assert.NoError(m.t, r.Decode(e.Record()))
		removes = func(c *claim) bool { return c.service.ID == r.ID }
	case e.Is(mad.MethodSet, mad.AttrInformInfo):
		var r sa.InformInfo
		assert.NoError(m.t, r.Decode(e.Record()))
		subscribed := m.subscribed[e.From]
		subscribed[r.TrapNumber] = r.Subscribe
		removes = func(c *claim) bool { return c.trap != 0 && !subscribed[c.trap] && !subscribed[ib.AllTraps] }
	default:
		return
	}
	for _, c := range m.claims {
		if c.handle != nil && c.process.node == e.From && removes(c) {
			m.t.Errorf("early leave: %v was sent while %v is held", e, c)
		}
	}
}

// findings are what a check objects to. In real time a check is repeated until it has none.
type findings []string

func (f *findings) addIf(wrong bool, format string, args ...any) {
	if wrong {
		*f = append(*f, fmt.Sprintf(format, args...))
	}
}

func (m *model) snapshot() (claims []claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.claims {
		claims = append(claims, *c)
	}
	return claims
}

// recordsOf returns what the SA has of a node, each as the claim that it would serve. Subscriptions of an earlier
// LID are left out, since nothing can remove them.
func (m *model) recordsOf(node int) (records []claim) {
	a := &modelProcess{node: node}
	for g := range modelGroups {
		if state := m.JoinState(node, sim.MGID(g)); state != 0 {
			records = append(records, claim{process: a, group: ib.Group{MGID: sim.MGID(g), State: state}})
		}
	}
	for _, s := range m.Services() {
		if s.GID == m.GID(node) {
			records = append(records, claim{process: a, service: ib.Service{ID: s.ID, Data8: s.Data8}})
		}
	}
	for _, s := range m.Subscriptions() {
		if s.Node == node && s.LID == m.LID(node) {
			records = append(records, claim{process: a, trap: s.TrapNumber})
		}
	}
	return records
}

func (m *model) ownerOf(node int) *modelProcess {
	for _, a := range m.slots[node] {
		if a != nil && a.Stats().Owner {
			return a
		}
	}
	return nil
}

// untracked is "no leak" amid troubles: an agent may be unable to delete a record, but must not lose sight of it.
func (m *model) untracked() (found findings) {
	for _, node := range modelClientNodes {
		if owner := m.ownerOf(node); owner != nil {
			// The agent counts what a standby SM has kept only once it has heard of that SM's return.
			records := slices.DeleteFunc(m.recordsOf(node), func(r claim) bool { return slices.Contains(m.revived, r.String()) })
			tracked := owner.Stats().Agent.Registrations
			found.addIf(len(records) > tracked, "the SA has %v, and the agent knows of %d", namesOf(records), tracked)
		}
	}
	return found
}

func namesOf(claims []claim) (names []string) {
	for _, c := range claims {
		names = append(names, c.String())
	}
	return names
}

// leaks lists the records that nobody wants, of the nodes that have a process.
func (m *model) leaks() (found findings) {
	claims := m.snapshot()
	for _, node := range modelClientNodes {
		if m.slots[node] == [modelSlots]*modelProcess{} {
			continue
		}
		records := m.recordsOf(node)
		wildcard := slices.ContainsFunc(records, func(r claim) bool { return r.trap == ib.AllTraps })
		for _, r := range records {
			var wanted bool
			var states ib.JoinState
			for _, c := range claims {
				if c.process.node == node && c.group.MGID == r.group.MGID && c.trap == r.trap && c.service.ID == r.service.ID {
					wanted, states = true, states|c.group.State
				}
			}
			found.addIf(!wanted || r.group.State&^(states|fullStates) != 0, "leak: %v", &r)
			found.addIf(wildcard && r.trap != 0 && r.trap != ib.AllTraps, "%v overlaps the wildcard", &r)
		}
	}
	return found
}

// untruths compares each handle with the SA. Unless settled, it spares members whom the SA may just have evicted, or
// whose group may just have been made.
func (m *model) untruths(settled bool) (found findings) {
	for _, c := range m.snapshot() {
		present := slices.ContainsFunc(m.recordsOf(c.process.node), func(r claim) bool {
			return r.group.MGID == c.group.MGID && r.group.State&c.group.State == c.group.State && r.service.ID == c.service.ID &&
				r.service.Data8 == c.service.Data8 && (r.trap == c.trap || c.trap != 0 && r.trap == ib.AllTraps)
		})
		switch h := c.handle.(type) {
		case *ib.Registration:
			found.addIf(!present || !h.State().Status.Active(), "%v is %v; at the SA: %t", &c, h.State(), present)
			found = append(found, m.undone(&c, h)...)
		case *ib.Subscription:
			found.addIf(!present || !h.State().Status.Active(), "%v is %v; at the SA: %t", &c, h.State(), present)
		case *ib.Membership:
			u := h.State()
			group, exists := m.Group(c.group.MGID)
			if !settled && c.group.Create == nil {
				continue
			}
			if u.Status.Active() {
				found.addIf(!present || u.MLID != group.MLID || u.QKey != group.QKey, "%v is %+v; at the SA: %t, %+v", &c, u, present, group)
			} else {
				found.addIf(exists || c.group.Create != nil || u.Status != ib.Lost || !errors.Is(u.Err, ib.ErrNoGroup),
					"%v is %v; its group exists: %t", &c, u.Update, exists)
			}
		}
	}
	return found
}

// raise sends a notice like no other. The check that it returns wants it once, or a Gap, in each subscription that
// was held throughout.
func (m *model) raise() (check func() findings) {
	m.notices++
	notice := testfabric.SubjectNotice(sa.TrapPortUp, mad.MakeGID(0xfec0<<48, mad.GUID(m.notices)))
	subject, _ := notice.SubjectGID()
	before := m.snapshot()
	assert.NoError(m.t, m.RaiseTrap(notice))
	return func() (found findings) {
		for _, c := range m.snapshot() {
			s, ok := c.handle.(*ib.Subscription)
			if !ok {
				continue
			}
			copies, gap := 0, false
			ctx, cancel := context.WithTimeout(context.Background(), 20*time.Millisecond)
			for e := range s.Events(ctx) {
				if about, _ := e.Notice.SubjectGID(); about == subject {
					copies++
				}
				gap = gap || e.Gap
			}
			cancel()
			due := c.trap != sa.TrapGroupCreated && slices.ContainsFunc(before, func(b claim) bool { return b.handle == c.handle })
			found.addIf(copies > 1 || copies == 0 && due && !gap || copies > 0 && c.trap == sa.TrapGroupCreated,
				"%v got notice %d %d times", &c, m.notices, copies)
		}
		return found
	}
}
