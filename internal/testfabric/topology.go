package testfabric

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A Topology is devices and the cables between them. Each cabled port of an adapter becomes a node, in order.
// Links of one adapter that have the same Endpoint are the planes of one port, and become one node.
type Topology struct {
	Devices []Device
	// Skipped has the lines that ParseTopology left out.
	Skipped []*SyntaxError
}

// A Device is an adapter or a switch. A router is simulated as an adapter that says it is a router.
type Device struct {
	Type            mad.NodeType
	GUID            mad.GUID
	SystemImageGUID mad.GUID
	VendorID        uint32
	DeviceID        uint16
	Description     string
	NumPorts        uint8
	// Port0 and EnhancedPort0 describe a switch's management port.
	Port0         Endpoint
	EnhancedPort0 bool
	Links         []Link
}

// An Endpoint is the address of an adapter's port, or of a switch. LID 0 leaves the choice to the SM.
type Endpoint struct {
	GUID mad.GUID
	LID  mad.LID
	LMC  uint8
}

// A Link is one end of a cable.
type Link struct {
	Port     uint8
	Endpoint     // zero on a switch
	Peer     int // index in Devices
	PeerPort uint8
	Lanes    uint8
	Speed    Speed
}

// Speed is a lane's generation.
type Speed = mad.Speed

// The speeds, slowest first.
const (
	SDR   = mad.SDR
	DDR   = mad.DDR
	QDR   = mad.QDR
	FDR10 = mad.FDR10
	FDR   = mad.FDR
	EDR   = mad.EDR
	HDR   = mad.HDR
	NDR   = mad.NDR
	XDR   = mad.XDR
)

// best is what the cable runs at until it is degraded.
func (l *Link) best() mad.Link { return mad.Link{Lanes: l.Lanes, Speed: l.Speed} }

// Count returns the number of devices of one type.
func (t *Topology) Count(typ mad.NodeType) (n int) {
	for i := range t.Devices {
		if t.Devices[i].Type == typ {
			n++
		}
	}
	return n
}

// wireName is as much of the description as a node can hold. A node name map can make it longer.
func (d *Device) wireName() string { return d.Description[:min(len(d.Description), 64)] }

func (d *Device) link(port uint8) *Link {
	if i := slices.IndexFunc(d.Links, func(l Link) bool { return l.Port == port }); i >= 0 {
		return &d.Links[i]
	}
	return nil
}

func (d *Device) isLaterPlane(l *Link) bool {
	return &d.Links[slices.IndexFunc(d.Links, func(first Link) bool { return first.Endpoint == l.Endpoint })] != l
}

// addressBook tracks the addresses that a topology has used so far.
type addressBook struct {
	guids      map[mad.GUID]bool
	lids       map[mad.LID]bool
	unassigned int // ports that leave their LID to the SM
}

func (b *addressBook) claim(e Endpoint) error {
	switch {
	case e.GUID == 0:
		return errors.New("has no port GUID")
	case b.guids[e.GUID]:
		return fmt.Errorf("has GUID %#016x, as another port does", uint64(e.GUID))
	case e.LMC > maxLMC:
		return fmt.Errorf("has LMC %d, and the most is %d", e.LMC, maxLMC)
	case e.LID >= firstMLID || e.LID%(1<<e.LMC) != 0:
		return fmt.Errorf("has LID %d, which is not a unicast base LID for LMC %d", uint16(e.LID), e.LMC)
	}
	b.guids[e.GUID] = true
	if e.LID == 0 {
		b.unassigned++
		return nil
	}
	for lid := e.LID; lid < e.LID+1<<e.LMC; lid++ {
		if b.lids[lid] {
			return fmt.Errorf("has LID %d, as another port does", uint16(lid))
		}
		b.lids[lid] = true
	}
	return nil
}

func (t *Topology) validate() error {
	book := addressBook{guids: map[mad.GUID]bool{}, lids: map[mad.LID]bool{}}
	adapters := 0
	for i := range t.Devices {
		d := &t.Devices[i]
		fail := func(port uint8, err error) error {
			return fmt.Errorf("port %d of node %v %w", port, d.GUID, err)
		}
		if d.Type < mad.NodeCA || d.Type > mad.NodeRouter || d.VendorID >= 1<<24 || strings.Contains(d.Description, "\x00") {
			return fmt.Errorf("node %v has an invalid type or vendor, or a NUL in its name", d.GUID)
		}
		if d.Type == mad.NodeSwitch {
			if err := book.claim(d.Port0); err != nil {
				return fail(0, err)
			}
		}
		for j := range d.Links {
			l := &d.Links[j]
			err := t.checkCable(i, l)
			if err == nil && d.Type != mad.NodeSwitch && !d.isLaterPlane(l) {
				adapters++
				err = book.claim(l.Endpoint)
			}
			if err != nil {
				return fail(l.Port, err)
			}
		}
	}
	if adapters == 0 {
		return errors.New("the topology has no adapter with a cable")
	}
	if need := len(book.lids) + book.unassigned; need >= int(firstMLID) {
		return fmt.Errorf("the topology needs %d LIDs, and a subnet has %d", need, int(firstMLID)-1)
	}
	return nil
}

func (t *Topology) checkCable(device int, l *Link) error {
	d := &t.Devices[device]
	switch {
	case l.Port == 0 || l.Port > d.NumPorts:
		return fmt.Errorf("does not exist: the node has ports 1 to %d", d.NumPorts)
	case d.link(l.Port) != l:
		return errors.New("has two cables")
	case l.Peer < 0 || l.Peer >= len(t.Devices):
		return errors.New("leads to no device")
	case !validLink(l.best()):
		return errors.New("has an unknown width or speed")
	}
	peer := &t.Devices[l.Peer]
	if back := peer.link(l.PeerPort); back == nil || back == l || back.Peer != device || back.PeerPort != l.Port {
		return fmt.Errorf("leads to port %d of node %#016x, which does not lead back", l.PeerPort, uint64(peer.GUID))
	}
	return nil
}

// tree returns adapters on as few switches as hold them, under one more switch if there are several.
func tree(adapters int, lmc uint8) *Topology {
	const perLeaf = 250
	t := new(Topology)
	add := func(typ mad.NodeType, description string) int {
		i := len(t.Devices)
		guid := mad.GUID(0x02<<56 + uint64(i+2)<<8)
		d := Device{Type: typ, GUID: guid, SystemImageGUID: guid, Description: description}
		if typ == mad.NodeSwitch {
			d.Port0.GUID = guid
		}
		t.Devices = append(t.Devices, d)
		return i
	}
	cable := func(a, b int) {
		x, y := &t.Devices[a], &t.Devices[b]
		x.NumPorts++
		y.NumPorts++
		x.Links = append(x.Links, Link{Port: x.NumPorts, Peer: b, PeerPort: y.NumPorts, Lanes: 4, Speed: EDR})
		y.Links = append(y.Links, Link{Port: y.NumPorts, Peer: a, PeerPort: x.NumPorts, Lanes: 4, Speed: EDR})
	}
	for i := range adapters {
		add(mad.NodeCA, fmt.Sprintf("node%d sim%d", i, i))
	}
	for i := range adapters {
		if i%perLeaf == 0 {
			add(mad.NodeSwitch, fmt.Sprintf("leaf%d", i/perLeaf))
		}
		cable(i, len(t.Devices)-1)
		t.Devices[i].Links[0].Endpoint = Endpoint{GUID: t.Devices[i].GUID + 1, LID: mad.LID(i+1) << lmc, LMC: lmc}
	}
	if adapters > perLeaf {
		spine := add(mad.NodeSwitch, "spine")
		for leaf := adapters; leaf < spine; leaf++ {
			cable(leaf, spine)
		}
	}
	return t
}
