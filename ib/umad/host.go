package umad

import (
	"cmp"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A Host is a machine with RDMA ports. Code that looks at all of a machine's ports takes one, so that a test can pass
// a simulated machine from package ibtest.
type Host interface {
	// Ports is like the function [Ports].
	Ports() ([]PortInfo, error)
	// Open is like the function [Open].
	Open(name string) (mad.Port, error)
	// OpenListed opens a port that Ports has just returned. Use it to open many ports, because Open lists all ports
	// again at each call.
	OpenListed(PortInfo) (mad.Port, error)
	// PKeys is like [PortInfo.PKeys].
	PKeys(p PortInfo, wanted ...mad.PKey) ([]mad.PKey, error)
	// Counters is like [PortInfo.Counters].
	Counters(PortInfo) (mad.Counts, error)
	// HWCounters is like [PortInfo.HWCounters].
	HWCounters(PortInfo) (map[string]uint64, error)
}

// ThisHost returns the machine that the program runs on.
func ThisHost() Host { return system{} }

type system struct{}

func (system) Ports() ([]PortInfo, error)                               { return Ports() }
func (system) PKeys(p PortInfo, wanted ...mad.PKey) ([]mad.PKey, error) { return p.PKeys(wanted...) }
func (system) Counters(p PortInfo) (mad.Counts, error)                  { return p.Counters() }
func (system) HWCounters(p PortInfo) (map[string]uint64, error)         { return p.HWCounters() }

func (system) Open(name string) (mad.Port, error) { return asInterface(Open(name)) }

func (system) OpenListed(p PortInfo) (mad.Port, error) {
	if err := cmp.Or(errPlatform, p.Problem); err != nil {
		return nil, &mad.OpError{Op: "open port", Port: p.Name(), Err: err}
	}
	return asInterface(thisHost.openListed(p))
}

// asInterface keeps a nil *Port out of the interface.
func asInterface(port *Port, err error) (mad.Port, error) {
	if err != nil {
		return nil, err
	}
	return port, nil
}
