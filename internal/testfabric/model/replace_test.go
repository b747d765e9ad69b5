package model

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// replaceOne changes a service that is held, if there is any. It waits, though briefly, so that the loads are in the
// order of the calls.
func (m *model) replaceOne() {
	m.mu.Lock()
	held := slices.DeleteFunc(slices.Clone(m.claims), func(c *claim) bool { return c.handle == nil || c.service.ID == 0 })
	m.mu.Unlock()
	if len(held) == 0 {
		return
	}
	c := oneOf(m, held...)
	m.loads++
	s := c.service
	s.Data32[0], s.Lease = m.loads, oneOf(m, 20*time.Second, ib.LeaseForever)
	ctx, cancel := context.WithTimeout(context.Background(), oneOf(m, time.Millisecond, 100*time.Millisecond))
	defer cancel()
	err := c.handle.(*ib.Registration).Replace(ctx, s)
	m.note("replace %v with load %d: %v", c, m.loads, err)
	if err != nil && !errors.Is(err, ib.ErrPending) {
		assert.ErrorIs(m.t, err, context.DeadlineExceeded, "only in real time can it end before the call")
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	c.replacedBy = m.loads
}

// undone compares a service's values at the SA with its handle's, and with what that has asked for.
func (m *model) undone(c *claim, r *ib.Registration) (found findings) {
	record, _ := m.Service(c.service.ID, m.GID(c.process.node), mad.DefaultPKey)
	atSA, told := record.Data32[0], r.Service().Data32[0]
	found.addIf(atSA != told || atSA < c.replacedBy, "%v asked for load %d and has %d; the SA has %d", c, c.replacedBy, told, atSA)
	return found
}
