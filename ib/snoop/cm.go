package snoop

import (
	"context"
	"errors"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/cm"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A CMSnooper is the cm.Snooper of one port.
type CMSnooper struct{ s *Snooper }

// OpenCM starts watching the CM messages that a port sends and receives. Give the port's full name, such as "mlx5_0:1",
// or its GUID. The errors are those of [Open].
func OpenCM(ctx context.Context, port string) (*CMSnooper, error) {
	if err := checkOnePort(port); err != nil {
		return nil, err
	}
	s, err := Open(ctx, Config{Traffic: true, Port: port, Classes: []mad.Class{mad.ClassCM}})
	if err != nil {
		return nil, err
	}
	return &CMSnooper{s}, nil
}

func checkOnePort(name string) error {
	if _, err := mad.ParseGUID(name); err == nil || strings.Contains(name, ":") {
		return nil
	}
	return &mad.OpError{Op: "snoop", Port: mad.Printable(name), Err: errors.New(`name one port, as in "mlx5_0:1"`)}
}

// ReadCM implements cm.Snooper. It returns the same errors as [Snooper.Read].
func (c *CMSnooper) ReadCM(ctx context.Context, m *cm.Snooped) error {
	var e Event
	if err := c.s.Read(ctx, &e); err != nil {
		return err
	}
	*m = cm.Snooped{Sent: e.Kind == Sent, Gap: e.Kind == Gap, Data: m.Data[:0]}
	if !m.Gap {
		m.Data = append(m.Data, e.MAD[:]...)
	}
	return nil
}

// Close stops watching, and ends a ReadCM that is waiting.
func (c *CMSnooper) Close() error { return c.s.Close() }
