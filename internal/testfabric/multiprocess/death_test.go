//go:build linux

package multiprocess

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func TestLabDepartureRemovesOnlyWhatTheDepartedAloneHeld(t *testing.T) {
	lab.Require(t)
	for _, c := range []struct {
		role, how string
		end       func(*client)
	}{
		{"member", "exits", (*client).exit},
		{"member", "is killed", (*client).kill},
		{"owner", "exits", (*client).exit},
		{"owner", "is killed", (*client).kill},
	} {
		t.Run(c.role+" "+c.how, func(t *testing.T) {
			s := newStory(t)
			s.addHolders(2)
			s.awaitAgreement()
			leaver := s.pick(c.role)
			c.end(leaver)
			s.assertCleanedUpAfter(leaver)
			s.finish()
		})
	}
}

func TestLabNextOpenClearsWhatTheOnlyProcessLeft(t *testing.T) {
	s := newStory(t)
	only := s.open(nil, openOptions{})
	only.must("hold", append(slices.Clone(shared), leased)...)
	s.awaitAgreement()
	only.kill()

	// Nobody comes: the lease runs out, and the rest stays.
	s.awaitListed(shared...)
	assert.Empty(t, filter(s.tap.since(t, s.began), func(p packet) bool { return p.removal }))

	opening := time.Now()
	s.open(nil, openOptions{})
	s.awaitListed()
	t.Logf("measured: cleared %v after the next process was started", removedAt(t, s.tap.since(t, opening), shared).Sub(opening))
	s.finish()
}

func TestLabOwnerKilledDuringRecovery(t *testing.T) {
	s := newStory(t)
	s.addHolders(3)

	// With its ServiceRecords lost on the way, the agent gets only part of the way through its recovery.
	lab.SetFaults(t, node, lab.Faults{Class: mad.ClassSA, Attr: sa.AttrServiceRecord, DropTx: 100})
	restarted := time.Now()
	lab.RestartSM(t)
	lab.Await(t, "recovery to be under way", func() bool {
		return len(lab.Memberships(t, node)) > 0 && slices.ContainsFunc(s.tap.since(t, restarted), func(p packet) bool {
			return p.isChange() && p.Attr == sa.AttrServiceRecord
		})
	})
	owner := s.pick("owner")
	owner.kill()
	require.Empty(t, lab.Services(t, node))
	lab.SetFaults(t, node, lab.Faults{})

	s.awaitAgreement()
	s.assertReportsReach(s.living()...)
	s.assertLivingKept()
	for _, c := range s.living() {
		assert.Equal(t, "restored", c.status(service(1)))
		assert.Contains(t, c.events(), gap)
	}
	s.finish()
}
