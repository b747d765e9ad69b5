package sim

import (
	"context"
	"strings"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// Store is the service that most stories offer.
var Store = ib.Service{ID: 0x1000, Name: "store", PKey: mad.DefaultPKey, Lease: ib.DefaultLease}

// Loaded returns Store with a load in its data.
func Loaded(load uint32) ib.Service {
	s := Store
	s.Data32[0] = load
	return s
}

// Lasting returns service 7 with a name, and a lease that never ends.
func Lasting(name string) ib.Service { return ib.Service{ID: 7, Name: name, Lease: ib.LeaseForever} }

// Forbidden is the service name that a ForbiddingPort has the SA refuse.
const Forbidden = "forbidden"

// A ForbiddingPort has the SA refuse a name, as one does whose ServiceKey is wrong, by sending it in a foreign partition.
type ForbiddingPort struct{ mad.Port }

type forbiddingTransport struct{ mad.Transport }

// Register implements mad.Port.
func (p ForbiddingPort) Register(agent mad.Agent) (mad.Transport, error) {
	t, err := p.Port.Register(agent)
	return &forbiddingTransport{t}, err
}

func (t *forbiddingTransport) Send(ctx context.Context, p *mad.Packet) error {
	if strings.Contains(string(p.Data), Forbidden) {
		const pkeyOffset = 24
		p.Data[sa.DataOffset+pkeyOffset] = 0x81
	}
	return t.Transport.Send(ctx, p)
}
