//go:build linux

package multiprocess

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func (s *story) offerer(b build) *client {
	s.t.Helper()
	c := s.from(b).open(nil, openOptions{})
	c.must("hold", service(1))
	return c
}

func (c *client) replace(load uint32) reply {
	c.t.Helper()
	c.post(request{Op: "replace", Items: []item{service(1)}, Load: load})
	return c.nextReply()
}

// assertLoad waits for the one service, which must then have a load at the SA and in each client's handle.
func (s *story) assertLoad(load uint32, clients ...*client) {
	s.t.Helper()
	s.awaitListed(service(1))
	require.EqualValues(s.t, load, lab.Services(s.t, node)[0].Record.Uint(s.t, "ServiceData32.1"))
	for _, c := range clients {
		lab.Await(s.t, "each handle to have the load", func() bool { return c.must("state").Held[0].Load == load })
	}
}

func TestLabReleasedBuildAndThisOneFollowEachOthersReplace(t *testing.T) {
	eitherOrder(t, released, func(t *testing.T, first, second build) {
		s := newStory(t)
		owner, member := s.offerer(first), s.offerer(second)
		for load, c := range []*client{owner, member} {
			require.Empty(t, c.replace(uint32(1+load)).Err)
			s.assertLoad(uint32(1+load), owner, member)
		}

		member.freeze()
		require.Empty(t, owner.replace(3).Err)
		owner.kill()
		heir := s.from(second).open(nil, openOptions{})
		lab.RestartSM(t)
		s.assertLoad(3) // which only the journal can have told the heir
		member.thaw()
		require.Same(t, heir, s.pick("owner"))
		s.awaitAgreement()
		s.assertLoad(3, member)
		s.assertKept(service(1))
		s.finish()
	})
}
