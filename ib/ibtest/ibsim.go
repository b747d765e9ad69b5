package ibtest

import (
	"context"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
	"github.com/madrigal-ib/madrigal/internal/testfabric/ibsim"
)

// Ibsim connects clients to a running ibsim simulator, whose own preload library does not work with Go programs. The
// zero value finds the simulator as that library does. Ibsim works only on Linux and in real time. It is safe for
// concurrent use.
//
// ibsim has these limits:
//
//   - It raises no port events, so only probes notice an SM restart.
//   - It cuts tables short, which shows as sa.ErrTruncated.
//   - It has ten slots for programs. OpenSM takes one slot. Each port or client takes one, or two while it receives
//     requests or Reports. Only Close frees a slot.
type Ibsim struct {
	// Socket is the simulator's name. The default is $IBSIM_SOCKNAME, or else "sim".
	Socket string

	runDirs runDirs[mad.GUID]
}

// Port attaches to a node, by its name in ibsim's topology. An empty name stands for $SIM_HOST, or else the first node.
func (s *Ibsim) Port(node string) (mad.Port, error) {
	p, err := ibsim.Open(ibsim.Config{Socket: s.Socket, Node: node})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Open returns a client on a node, which is named as for [Ibsim.Port]. The client shares its agent only with the other
// clients that s opens on that node.
func (s *Ibsim) Open(ctx context.Context, node string, opts ...ib.Option) (*ib.Client, error) {
	port, err := s.Port(node)
	if err != nil {
		return nil, err
	}
	attr, err := port.Attr()
	if err != nil {
		_ = port.Close()
		return nil, err
	}
	p, err := host.Start(ctx, port, s.runDirs.enter(attr.GUID), opts...)
	if err != nil {
		return nil, err
	}
	return p.Client, nil
}
