package acm

import (
	"cmp"
	"context"
	"errors"
	"net/netip"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// An outcome is how far a client's lookup came.
type outcome struct {
	port   *port // nil if none was found
	source netip.Addr
	path   sa.PathRecord
}

func statusOf(err error) status {
	var s status
	switch {
	case errors.As(err, &s):
		return s
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, mad.ErrTimeout):
		return statusTimedOut
	default:
		return statusNoData
	}
}

func (c *client) appendLookup(reply, entries []byte) ([]byte, error) {
	lookup, err := parseSocketLookup(entries)
	if err != nil {
		c.server.malformed.Add(1)
		return nil, err
	}
	result, err := c.lookUp(fromMemory, &lookup)
	waited := errors.Is(err, context.Canceled)
	if waited {
		result, err = c.wait(lookup, result)
	}
	if result.port != nil {
		result.port.socket.count(waited, err)
	} else {
		c.server.unplaced.Add(1)
	}
	if err != nil {
		return nil, err
	}
	reply, err = appendPath(reply, &result.path)
	if result.source.IsValid() && result.source != lookup.source.ip { // librdmacm crashes if it is left with no source
		reply = appendIP(reply, flagSource, result.source)
	}
	return reply, err
}

// wait goes on with a lookup that memory could not answer. For a client that will not wait it does so in the
// background, so that the next one is answered.
func (c *client) wait(lookup socketLookup, soFar outcome) (outcome, error) {
	if !c.quotas.charge(c.ticket) {
		return soFar, statusOverLimit
	}
	patiently := func() (outcome, error) {
		ctx, cancel := context.WithTimeout(c.server.ctx, patience)
		defer cancel()
		return c.lookUp(ctx, &lookup)
	}
	if lookup.noWait {
		c.busy.Go(func() { _, _ = patiently() })
		return soFar, statusNoData
	}
	return patiently()
}

func (c *client) lookUp(ctx context.Context, lookup *socketLookup) (result outcome, err error) {
	wanted := lookup.record
	result.source, err = c.mapAddresses(ctx, lookup, &wanted)
	if err != nil {
		return result, err
	}
	var settings *view
	result.port, settings = c.server.sourcePort(&wanted)
	if result.port == nil {
		return result, statusBadSource
	}
	if err := c.complete(settings, &wanted); err != nil {
		return result, err
	}
	if err := c.checkQoS(ctx, result.port, &wanted); err != nil {
		return result, err
	}
	result.path, err = result.port.find(ctx, &wanted, lookup.askSA)
	if err == nil && ctx != fromMemory { // the wait may have brought news of QoS, or shown that the SA is not away
		err = c.checkQoS(ctx, result.port, &wanted)
	}
	return result, err
}

// mapAddresses puts what a lookup's names or IP addresses stand for into wanted, and returns any source IP address.
func (c *client) mapAddresses(ctx context.Context, lookup *socketLookup, wanted *sa.PathRecord) (netip.Addr, error) {
	switch {
	case lookup.destination.ip.IsValid():
		route, err := c.routeTo(ctx, lookup.source.ip, lookup.destination.ip)
		wanted.SGID, wanted.DGID, wanted.PKey = route.sgid, route.dgid, route.pkey
		return route.source, err
	case lookup.destination.name != "":
		hosts := c.hosts.current()
		wanted.SGID, wanted.DGID = hosts.gid(lookup.source.name), hosts.gid(lookup.destination.name)
		if wanted.DGID.IsZero() {
			return netip.Addr{}, statusBadDestination
		}
		if wanted.SGID.IsZero() && lookup.source.name != "" {
			return netip.Addr{}, statusBadSource
		}
	}
	return netip.Addr{}, nil
}

// sourcePort returns the active port where the path starts. If wanted does not say, that is the first one in the
// destination's subnet, or else the first.
func (s *Server) sourcePort(wanted *sa.PathRecord) (first *port, itsView *view) {
	for _, p := range s.served() {
		v := p.view()
		switch {
		case v.State != mad.PortActive:
		case !wanted.SGID.IsZero() && wanted.SGID != v.GID():
		case wanted.SLID != 0 && wanted.SLID>>v.LMC != v.LID>>v.LMC:
		case wanted.DGID.IsZero() || wanted.DGID.Prefix() == v.GIDPrefix:
			return p, v
		case first == nil:
			first, itsView = p, v
		}
	}
	return first, itsView
}

// complete fills in the source and the partition. Beside GIDs librdmacm leaves out the connection's P_Key. Where that
// could change the path it gets none, and asks the kernel, whose question is whole.
func (c *client) complete(v *view, wanted *sa.PathRecord) error {
	wanted.SGID = v.GID()
	if wanted.SLID == v.LID && v.LMC == 0 {
		wanted.SLID = 0 // it says no more than the GID
	}
	if wanted.PKey == 0 {
		partitions := v.partitions()
		if len(partitions) == 0 || len(partitions) > 1 && c.isLibrary {
			return statusNoData
		}
		wanted.PKey = partitions[0]
	}
	return nil
}

// checkQoS refuses librdmacm unless QoS is off, since it leaves out the connection's service ID and class.
func (c *client) checkQoS(ctx context.Context, p *port, wanted *sa.PathRecord) error {
	if !c.isLibrary || wanted.ServiceID != 0 {
		return nil
	}
	qos, err := p.paths.QoS(ctx)
	if qos {
		return statusNoData
	}
	return err
}

// find asks the SA itself if it is told to, or if wanted has fields that the cache does not ask by.
func (p *port) find(ctx context.Context, wanted *sa.PathRecord, askSA bool) (sa.PathRecord, error) {
	q := sa.PathQuery{
		DGID: wanted.DGID, DLID: wanted.DLID, SGID: wanted.SGID, PKey: wanted.PKey,
		ServiceID: wanted.ServiceID, TClass: wanted.TClass, QoSClass: wanted.QoSClass,
	}
	covered := sa.PathRecord{
		DGID: q.DGID, DLID: q.DLID, SGID: q.SGID, PKey: q.PKey, ServiceID: q.ServiceID, TClass: q.TClass, QoSClass: q.QoSClass,
		Reversible: wanted.Reversible, NumbPath: wanted.NumbPath,
	}
	if !askSA && *wanted == covered && (q.DGID.IsZero() || q.DLID == 0) {
		return p.resolve(ctx, q)
	}
	path := *wanted
	path.Reversible, path.NumbPath = true, cmp.Or(path.NumbPath, 1)
	if err := ctx.Err(); err != nil {
		return path, err
	}
	err := p.sa.Get(ctx, &path)
	return path, err
}
