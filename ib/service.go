package ib

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/directory"
)

const (
	// DefaultLease is the Lease of a Service that sets none. If a port's last process is killed, the SA lists its
	// services until their leases end.
	DefaultLease = 5 * time.Minute
	// LeaseForever is the Lease of a service that the SA keeps until it is deleted.
	LeaseForever time.Duration = -1
)

// A Service is a record that a port publishes at the SA. Its ID and PKey identify it on the port. All holders of a
// service on one port must give the same values in the other fields. [Registration.Replace] changes the values for all
// of them.
type Service struct {
	ID uint64
	// Name has at most 64 bytes.
	Name string
	// PKey is the service's partition. If it is zero, the service is in the default partition.
	PKey PKey
	// Lease is how long the SA keeps the record without a renewal. The agent renews it while the service is held. The
	// default is DefaultLease, and the minimum is 3 s. It is rounded up to whole seconds.
	Lease time.Duration
	// Key is the ServiceKey, for an SA that requires it. Look-ups never return it.
	Key [16]byte

	// The Data fields are yours to fill, for example with an address or a load.
	Data8  [16]uint8
	Data16 [8]uint16
	Data32 [4]uint32
	Data64 [2]uint64
}

// A Provider is a service and the GID of the port that offers it.
type Provider struct {
	GID GID
	Service
}

// A Registration is the handle of a registered service. It is safe for concurrent use.
type Registration struct{ handle handle }

// RegisterService registers a service, and returns once the SA lists it for this port. It waits for the SA as
// [Client.Join] does. It fails with [ErrConflict] if the port already offers the same ID and PKey with other values.
func (c *Client) RegisterService(ctx context.Context, s Service) (*Registration, error) {
	wish, err := s.wish()
	r := &Registration{handle{client: c, key: wish.Key}}
	if err == nil {
		err = c.member.Acquire(ctx, wish, &r.handle.ref, nil)
	}
	if err != nil {
		return nil, r.handle.fail("register", err)
	}
	return r, nil
}

func (s Service) wish() (kind.Wish, error) {
	r := sa.ServiceRecord{
		ID: s.ID, Name: s.Name, PKey: partition(s.PKey), Key: s.Key, Lease: sa.LeaseForever,
		Data8: s.Data8, Data16: s.Data16, Data32: s.Data32, Data64: s.Data64,
	}
	lease := cmp.Or(s.Lease, DefaultLease)
	valid := lease >= kind.MinLease && lease <= time.Duration(sa.LeaseForever-1)*time.Second
	if valid {
		r.Lease = uint32((lease + time.Second - 1) / time.Second)
	}
	wish, err := kind.ServiceWish(r)
	if !valid && lease != LeaseForever {
		err = invalid("a lease of %v; give from %v to 136 years, or LeaseForever", lease, kind.MinLease)
	}
	return wish, err
}

func serviceOf(r sa.ServiceRecord) Service {
	s := Service{
		ID: r.ID, Name: r.Name, PKey: r.PKey, Lease: time.Duration(r.Lease) * time.Second,
		Data8: r.Data8, Data16: r.Data16, Data32: r.Data32, Data64: r.Data64,
	}
	if r.Lease == sa.LeaseForever {
		s.Lease = LeaseForever
	}
	return s
}

// UnregisterService releases r. The service is deleted when its last holder on the port has released. The call waits
// and returns as [Leave] does.
func UnregisterService(ctx context.Context, r *Registration) error {
	if r != nil {
		r.handle.ref.Release(ctx)
	}
	return nil
}

// UnregisterService is the same as the function [UnregisterService].
func (c *Client) UnregisterService(ctx context.Context, r *Registration) error {
	return UnregisterService(ctx, r)
}

// Close is [UnregisterService] with no context.
func (r *Registration) Close() error { return UnregisterService(context.Background(), r) }

// State returns the present state.
func (r *Registration) State() Update { return r.handle.update(r.handle.ref.Snapshot()) }

// Updates is like [Membership.Updates]. It also yields when any holder has replaced the service. Read the new values
// with [Registration.Service].
func (r *Registration) Updates(ctx context.Context) iter.Seq2[Update, error] {
	return r.handle.updates(ctx)
}

// ServicesByID asks the SA for the providers of a service, in every partition that this port is in. An empty result is
// not an error. Providers are missing for a while after an SM restart, so use [Client.WatchServices] to follow the
// members of a cluster.
//
// Names come from other nodes. Pass them through mad.Printable before showing them.
func (c *Client) ServicesByID(ctx context.Context, id uint64) ([]Provider, error) {
	return c.providers(ctx, directory.Filter{ID: id, ByID: true})
}

// ServicesByName is like [Client.ServicesByID], but finds the services that have exactly this name.
func (c *Client) ServicesByName(ctx context.Context, name string) ([]Provider, error) {
	return c.providers(ctx, directory.Filter{Name: name, ByName: true})
}

func (c *Client) providers(ctx context.Context, filter directory.Filter) (found []Provider, _ error) {
	const op = "look up services"
	if err := filter.Check(); err != nil {
		return nil, c.opError(op, invalid("%v", err))
	}
	records, err := directory.Read(ctx, c.sa, filter)
	if err != nil {
		return nil, c.opError(op, mad.Cause(err))
	}
	for _, r := range records {
		found = append(found, Provider{r.GID, serviceOf(r)})
	}
	return found, nil
}

// PathTo returns the path to a provider, in the partition of its service. It uses the cache of [Client.Paths]. If there
// is no path, the error matches sa.StatusNoRecords.
func (c *Client) PathTo(ctx context.Context, p Provider) (sa.PathRecord, error) {
	path, err := c.Paths().ByGID(ctx, p.GID, p.PKey)
	if err != nil {
		return path, c.opError("find the path to "+p.GID.String(), mad.Cause(err))
	}
	return path, nil
}
