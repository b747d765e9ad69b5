package ibtest

import (
	"context"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
	"github.com/madrigal-ib/madrigal/internal/testfabric/ibsim"
)

// Ibsim is the way to a running ibsim, whose own preload library cannot reach a Go program. The zero value finds it as
// that library does. It works on Linux, in real time, and is safe for concurrent use.
//
// ibsim is less than a kernel. It raises no port events, so only probes notice an SM restart. It cuts tables short,
// which shows as sa.ErrTruncated. Of its ten slots OpenSM takes one, and each port or client one, or two while it
// receives requests or Reports; only Close frees them.
type Ibsim struct {
	// Socket is the simulator's name. The default is $IBSIM_SOCKNAME, or else "sim".
	Socket string

	runDirs runDirs[mad.GUID]
}

// Port attaches to a node, named as in ibsim's topology. The empty name is $SIM_HOST, or else the first node.
func (s *Ibsim) Port(node string) (mad.Port, error) {
	p, err := ibsim.Open(ibsim.Config{Socket: s.Socket, Node: node})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Open returns a client on a node, named as for Port. It shares its agent with the clients that s opens on that
// node, and with no others.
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
