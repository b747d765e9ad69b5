package acm

import (
	"encoding/binary"
	"os"
	"path/filepath"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// This file answers ib_acme -e and -P. Their numbers are in network order.

const (
	providerName = "madrigal"
	// maxEndpointAddresses keeps a reply small enough to arrive in one piece.
	maxEndpointAddresses = 100
)

// An endpoint is ibacm's word for a port in one of its partitions.
type endpoint struct {
	*port
	pkey mad.PKey
}

// endpoint counts from 1 among the active ports that have this number on their device, or among all if that is 0.
func (s *Server) endpoint(index int, portNumber uint8) (endpoint, bool) {
	for _, p := range s.served() {
		if _, number := p.place(); p.view().State != mad.PortActive || portNumber != 0 && number != portNumber {
			continue
		}
		partitions := p.view().partitions()
		if index >= 1 && index <= len(partitions) {
			return endpoint{p, partitions[index-1]}, true
		}
		index -= len(partitions)
	}
	return endpoint{}, false
}

func (c *client) appendEndpoint(reply []byte, h *header) ([]byte, error) {
	e, ok := c.server.endpoint(int(h.arguments()[0]), h.arguments()[1])
	if !ok {
		return nil, statusInvalid
	}
	var lastPort uint8 // ib_acme asks for no port number above it
	for _, p := range c.server.served() {
		_, number := p.place()
		lastPort = max(lastPort, number)
	}
	device, number := e.place()
	addresses := c.addressesOf(e)
	reply = binary.BigEndian.AppendUint64(reply, uint64(nodeGUID(device)))
	reply = append(reply, number, lastPort, 0, 0)
	reply = binary.BigEndian.AppendUint16(reply, uint16(e.pkey))
	reply = binary.BigEndian.AppendUint16(reply, uint16(len(addresses)))
	for _, text := range append([]string{providerName}, addresses...) {
		var field [addressSize]byte
		copy(field[:addressSize-1], text)
		reply = append(reply, field[:]...)
	}
	return reply, nil
}

// nodeGUID is 0, which is no GUID, for a device that has none to read.
func nodeGUID(device string) mad.GUID {
	text, _ := os.ReadFile(filepath.Join("/sys/class/infiniband", device, "node_guid"))
	guid, _ := mad.ParseGUID(string(text))
	return guid
}

func (c *client) addressesOf(e endpoint) []string {
	gid := e.view().GID()
	addresses := c.hosts.current().namesOf(gid)
	for _, i := range c.interfaces() {
		if i.gid == gid && i.pkey.SamePartition(e.pkey) {
			for _, ip := range i.addresses {
				addresses = append(addresses, ip.String())
			}
		}
	}
	return addresses[:min(len(addresses), maxEndpointAddresses)]
}

// interfaces is empty where the client's cannot be read.
func (c *client) interfaces() []ipoibInterface {
	n, err := c.network()
	if err != nil {
		return nil
	}
	t, err := n.open()
	if err != nil {
		return nil
	}
	defer t.Close()
	all, _ := t.interfaces()
	return all
}

// appendCounters gives ibacm's seven counters, for the host or for the port of an endpoint or of a source address.
func (c *client) appendCounters(reply []byte, h *header, entries []byte) ([]byte, error) {
	ports := c.server.served()
	var errs, unplaced, addressReads, addressHits uint64
	if index := int(h.arguments()[1]); index == 0 && len(entries) == 0 {
		errs, unplaced = c.server.malformed.Load(), c.server.unplaced.Load()
		addressReads, addressHits = c.addressReads.Load(), c.addressHits.Load()
	} else if p := c.countedPort(index, entries); p != nil {
		ports = []*port{p}
	} else {
		return nil, statusBadSource
	}
	var hits, misses, failures uint64
	for _, p := range ports {
		for _, n := range []Lookups{p.kernel.load(), p.socket.load()} {
			hits, misses, failures = hits+n.Hits, misses+n.Misses, failures+n.Failures+n.Declined
		}
	}
	failures += unplaced
	counters := []uint64{errs, hits + misses + failures, failures, addressReads, addressHits, misses, hits}
	(*header)(reply).arguments()[0] = byte(len(counters))
	for _, n := range counters {
		reply = binary.BigEndian.AppendUint64(reply, n)
	}
	return reply, nil
}

func (c *client) countedPort(index int, entries []byte) *port {
	if len(entries) != entrySize {
		e, _ := c.server.endpoint(index, 0)
		return e.port
	}
	var source address
	_, kind, value := splitEntry(entries)
	if !source.set(kind, value) {
		return nil
	}
	gid := c.hosts.current().gid(source.name)
	if source.ip.IsValid() {
		gid = interfaceWith(c.interfaces(), source.ip).gid
	}
	return c.server.findPort(func(p *port) bool { return !gid.IsZero() && p.view().GID() == gid })
}
