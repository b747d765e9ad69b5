//go:build linux

package multiprocess

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// A build is a version of the library, as a client's program: this package's tests as they were at a commit.
type build string

const (
	present  build = "present"
	released build = "ffced86"
	// protocol1 is the last build whose agent and members speak version 1 of the protocol.
	protocol1 build = "349a02e"
)

// from has the next clients come from a build.
func (s *story) from(b build) *story {
	s.binary = ""
	if b != present {
		s.binary = lab.Program(s.t, "multiprocess@"+string(b))
	}
	return s
}

func eitherOrder(t *testing.T, other build, test func(t *testing.T, first, second build)) {
	lab.Require(t)
	for _, order := range [][2]build{{other, present}, {present, other}} {
		t.Run(fmt.Sprint(order[0], " then ", order[1]), func(t *testing.T) { test(t, order[0], order[1]) })
	}
}

// The agent passes from one build to the other by a kill, and back by an exit, with a member of each throughout.
func TestLabReleasedBuildSharesAPortInEitherRole(t *testing.T) {
	eitherOrder(t, released, func(t *testing.T, first, second build) {
		s := newStory(t)
		owner, member := s.from(first).addHolder(nil), s.from(second).addHolder(nil)
		require.Same(t, owner, s.pick("owner"))
		s.assertReportsReach(owner, member)
		lab.RestartSM(t)
		s.awaitAgreement()

		owner.kill()
		s.assertCleanedUpAfter(owner)
		heir := s.from(first).addHolder(nil)
		require.Same(t, member, s.pick("owner"))
		member.exit()
		s.assertCleanedUpAfter(member)
		require.Same(t, heir, s.pick("owner"))
		s.finish()
	})
}

func TestLabReleasedBuildAndThisOneReadEachOthersJournals(t *testing.T) {
	eitherOrder(t, released, func(t *testing.T, first, second build) {
		s := newStory(t)
		dead, stopped := s.from(first).addHolder(nil), s.addHolder(nil)
		dead.must("hold", group(2))
		dead.must("release", group(2))
		require.Same(t, dead, s.pick("owner"))
		stopped.freeze()
		dead.kill()

		// Only the journal can tell the newcomer what to keep, and what to delete.
		newcomer := s.from(second).open(nil, openOptions{})
		s.awaitListed(slices.Concat(shared, stopped.private)...)
		assert.NotContains(t, newcomer.must("state").Stats.Agent.Warning, "damaged")
		stopped.thaw()
		s.awaitAgreement()
		s.assertKept(slices.Concat(shared, stopped.private)...)
		s.finish()
	})
}

// Only the journal tells the second build of the first one's records, once the agent has passed to it.
func TestLabReleasedBuildOfProtocol1IsRefusedAndLosesNothing(t *testing.T) {
	eitherOrder(t, protocol1, func(t *testing.T, first, second build) {
		s := newStory(t)
		owner, holder := s.from(first).open(nil, openOptions{}), s.addHolder(nil)
		other := s.from(second).open(nil, openOptions{})
		require.Contains(t, other.try("hold", group(2)).Err, "rebuild it")

		holder.freeze() // so that it loses the election
		owner.exit()
		other.must("hold", group(2))
		holder.thaw()
		lab.Await(t, "the holder to be refused", func() bool { return holder.status(group(1)) == "lost" })
		lab.RestartSM(t)
		s.awaitListed(slices.Concat(shared, holder.private, []item{group(2)})...)

		other.exit()
		s.awaitAgreement()
		s.assertLivingKept()
		s.finish()
	})
}
