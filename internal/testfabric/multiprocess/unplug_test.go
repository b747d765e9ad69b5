//go:build linux

package multiprocess

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// A toldQP is a queue pair that only says when it has been attached.
type toldQP struct{}

func (toldQP) Configure(ib.GroupInfo) error { return nil }
func (toldQP) Detach(ib.GID, ib.LID) error  { return nil }

func (toldQP) Attach(ib.GID, ib.LID) error {
	_, err := fmt.Println("attached")
	return err
}

func TestLabFollowTellsOfAnUnpluggingWhileItsProcessWasStopped(t *testing.T) {
	lab.Require(t)
	s := &story{t: t} // with no tap, which the unplugging would end
	options := openOptions{RunDir: t.TempDir() + "/run"}
	owner, member := s.open(nil, options), s.open(nil, options)
	for n, sleeper := range []*client{member, owner} {
		held := group(1 + n)
		sleeper.must("hold", held)
		sleeper.post(request{Op: "follow", Items: []item{held}})
		sleeper.Expect("attached")
		sleeper.freeze()
		lab.Unplug(t, node)()
		if sleeper == member {
			s.awaitListed(held) // the owner has restored it
		}
		sleeper.thaw()
		ended := sleeper.nextReply()
		assert.Contains(t, ended.Is, "ErrPortGone", ended.Err)
		lab.Await(t, "the restoration", func() bool { return sleeper.status(held) == "restored" })
		sleeper.exit()
	}
	s.finish()
}
