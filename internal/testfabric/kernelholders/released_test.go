//go:build linux

package kernelholders

import (
	"os"
	"os/exec"
	"testing"

	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// released starts a holder that was built from the last release, whose tests can act as its ibsa.
func (s *scene) released() *lab.Process {
	cmd := exec.Command(lab.Program(s.t, "ibsa@ffced86"), "join", s.mgid.String(), "--port", lab.Port(node), "--run-dir", s.dir)
	cmd.Env = append(os.Environ(), "LAB_ROLE=ibsa")
	p := lab.Start(s.t, besideIPoIB(cmd))
	p.Expect("held")
	return p
}

func TestLabReleasedBuildAndThisOnePassReferencesToEachOther(t *testing.T) {
	s := newScene(t)
	owner, old := s.holder().join(), s.released()
	s.awaitFlow()
	owner.awaitProtection(protected)
	s.losesNothing("the released build took over", owner.Kill)
	member := s.holder().join()
	member.awaitProtection(protected)
	s.losesNothing("this build took over", old.Kill)
	member.awaitProtection(protected)
	s.losesNothing("rdma_cm left", func() { terminate(t, s.rdmajoin()) })
	member.leave()
	s.awaitOut()
}
