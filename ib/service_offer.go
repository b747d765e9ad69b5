package ib

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/share"
)

// slowPortPatience is how long an Offer's call waits for the other ports, once one has answered.
const slowPortPatience = 2 * time.Second

// OpenAll opens a Client on each InfiniBand port that this process may open, whether the port is active or not. It
// leaves out the ports that manage NVLink, and it ignores [WithPort]. It fails if there is no port, or if any port
// fails to open. The caller must close the Clients.
func OpenAll(ctx context.Context, opts ...Option) (clients []*Client, _ error) {
	ports, err := umad.Ports()
	if err != nil {
		return nil, err
	}
	why := []error{umad.ErrNoPort}
	for _, port := range ports {
		if port.ManagesNVLink {
			why = append(why, errors.New(port.Name()+" only manages NVLink switches"))
			continue
		}
		if port.Problem != nil {
			why = append(why, port.Problem)
			continue
		}
		c, err := Open(ctx, append(slices.Clip(opts), WithPort(port.Name()))...)
		if err != nil {
			for _, opened := range clients {
				_ = opened.Close() // it holds nothing
			}
			return nil, err
		}
		clients = append(clients, c)
	}
	if len(clients) == 0 {
		return nil, &OpError{Op: "open", Err: errors.Join(why...)}
	}
	return clients, nil
}

// An Offer is the handle of one service that is registered on several ports. It is safe for concurrent use.
type Offer struct {
	stop        context.CancelFunc
	registering sync.WaitGroup

	mu sync.Mutex // guards the rest
	// service is what was last asked for, which the SA may refuse.
	service Service
	ports   []offerPort
	closed  bool
}

// An offerPort has a registration, or else the state of its first attempt.
type offerPort struct {
	registration *Registration
	attempt      Update
}

// OfferService registers s through each of the Clients, which usually come from [OpenAll].
//
// Once the first port has the service, the call waits at most 2 s for the other ports. A port that is down or slow then
// registers in the background. If any port refuses before the call returns, the call fails and releases the service on
// every port. If no port answers, the call fails when ctx ends, or after 32 s if ctx has no deadline.
func OfferService(ctx context.Context, s Service, clients ...*Client) (*Offer, error) {
	if len(clients) == 0 || slices.Contains(clients, nil) {
		return nil, &OpError{Op: "offer a service", Err: invalid("give one open Client or more")}
	}
	if err := ctx.Err(); err != nil {
		return nil, &OpError{Op: "offer a service", Err: err}
	}
	lasting, stop := context.WithCancel(context.Background())
	o := &Offer{stop: stop, service: s, ports: slices.Repeat([]offerPort{{attempt: Update{Status: Pending}}}, len(clients))}
	outcomes := make(chan error, len(clients))
	for i, c := range clients {
		o.registering.Go(func() { outcomes <- o.register(lasting, c, &o.ports[i]) })
	}
	accepted, refusal := gather(ctx, outcomes, len(clients))
	if accepted && refusal == nil {
		return o, nil
	}
	_ = o.Close()
	if refusal != nil {
		return nil, refusal
	}
	var attempts []Update
	for _, p := range o.ports {
		attempts = append(attempts, p.attempt)
	}
	return nil, &OpError{Op: "offer a service", Err: unanswered(ctx, attempts)}
}

// unanswered says why a call has stopped waiting, and what is in each port's way.
func unanswered(ctx context.Context, ports []Update) error {
	why := []error{ctx.Err()}
	for _, port := range ports {
		why = append(why, port.Err)
	}
	return cmp.Or(errors.Join(why...), ErrNoSA)
}

// gather takes the outcomes of so many ports, until the first refusal or the end of its patience.
func gather(ctx context.Context, outcomes <-chan error, ports int) (accepted bool, refusal error) {
	var impatient <-chan time.Time
	if _, hasDeadline := ctx.Deadline(); !hasDeadline {
		impatient = time.After(share.OutagePatience + slowPortPatience) // by which each port has said what is in its way
	}
	for range ports {
		select {
		case refusal = <-outcomes:
		case <-impatient:
			return accepted, nil
		case <-ctx.Done():
			return accepted, nil
		}
		if refusal != nil {
			break
		}
		if !accepted {
			accepted, impatient = true, time.After(slowPortPatience)
		}
	}
	return accepted, refusal
}

// register tries until the port has the service, or refuses it.
func (o *Offer) register(ctx context.Context, c *Client, port *offerPort) error {
	for {
		s := o.accepted()
		r, err := c.RegisterService(ctx, s)
		if err == nil {
			o.registered(ctx, port, r, s)
			return nil
		}
		attempt := Update{Status: Failed, Err: err}
		if errors.Is(err, ErrPortDown) || errors.Is(err, ErrPortGone) || errors.Is(err, ErrNoSA) {
			attempt.Status = Pending
		}
		o.mu.Lock()
		if attempt.Status == Pending || ctx.Err() == nil {
			port.attempt = attempt
		}
		o.mu.Unlock()
		if attempt.Status == Failed || ctx.Err() != nil {
			return err
		}
	}
}

// accepted returns the values that the SA has taken on another port, an active one if there is any. A late port starts
// with those, so that a refused Replace does not leave it without the service.
func (o *Offer) accepted() Service {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := o.service // which cannot be replaced until some port has it
	for _, p := range o.ports {
		if p.registration == nil {
			continue
		}
		record := p.registration.record()
		s = serviceOf(record)
		s.Key = record.Key
		if p.registration.State().Status.Active() {
			break
		}
	}
	return s
}

// registered takes in a registration that was made with some values, which may have been replaced since.
func (o *Offer) registered(ctx context.Context, port *offerPort, r *Registration, with Service) {
	o.mu.Lock()
	defer o.mu.Unlock()
	port.registration = r
	had, _ := with.wish() // both have been checked
	if wanted, _ := o.service.wish(); wanted == had {
		return
	}
	if call, err := r.startReplace(ctx, o.service); err == nil { // else the Offer or the Client is being closed
		call.Abandon()
	}
}

// Replace calls [Registration.Replace] on every port, and waits as [OfferService] does. A slow port gets the values
// later. After an error on one port, the other ports may still have taken the change.
func (o *Offer) Replace(ctx context.Context, s Service) error {
	var waiting sync.WaitGroup
	defer waiting.Wait()
	// The deadline is never reached. It keeps a slow port from ending the wait for the others.
	lasting, stop := context.WithTimeout(context.Background(), maxProbeInterval)
	defer stop()
	calls, err := o.startReplace(ctx, s)
	outcomes := make(chan error, len(calls))
	for r, call := range calls {
		waiting.Go(func() { outcomes <- r.awaitReplace(lasting, call) })
	}
	if err != nil {
		return err
	}
	accepted, refusal := gather(ctx, outcomes, len(calls))
	if accepted || refusal != nil {
		return refusal
	}
	var asked []Update // another port's refusal to register would read as a refusal of these values
	for r := range calls {
		asked = append(asked, r.State())
	}
	return &OpError{Op: "replace a service", Err: errors.Join(unanswered(ctx, asked), ErrPending)}
}

// startReplace asks on all ports under the lock, so that two calls are in the same order everywhere.
func (o *Offer) startReplace(ctx context.Context, s Service) (map[*Registration]*share.Replacement, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed || o.stop == nil {
		return nil, &OpError{Op: "replace a service", Err: mad.ErrClosed}
	}
	if err := ctx.Err(); err != nil {
		return nil, &OpError{Op: "replace a service", Err: err}
	}
	keyed := s
	keyed.Key = cmp.Or(s.Key, o.service.Key)
	calls := map[*Registration]*share.Replacement{}
	var first error
	for _, p := range o.ports {
		if r := p.registration; r != nil {
			call, err := r.startReplace(context.WithoutCancel(ctx), s)
			if err != nil {
				first = cmp.Or(first, r.handle.fail("replace", err))
				continue
			}
			calls[r], o.service = call, keyed
		}
	}
	return calls, first
}

// States returns the state on each port, in the order of the Clients. A port that has yet to register is Pending. A
// port that has refused the service is Failed.
func (o *Offer) States() []Update {
	o.mu.Lock()
	defer o.mu.Unlock()
	states := make([]Update, len(o.ports))
	for i, p := range o.ports {
		switch {
		case o.closed:
			states[i].Status = Released
		case p.registration != nil:
			states[i] = p.registration.State()
		default:
			states[i] = p.attempt
		}
	}
	return states
}

// Close releases the service on every port, and leaves the Clients open. It may be repeated.
func (o *Offer) Close() error {
	if o == nil || o.stop == nil {
		return nil
	}
	o.stop()
	o.registering.Wait()
	var closing sync.WaitGroup
	defer closing.Wait()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	for _, p := range o.ports {
		closing.Go(func() { _ = p.registration.Close() }) // a release cannot fail
	}
	return nil
}
