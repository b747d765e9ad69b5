package sa

import (
	"context"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A diagnosis tells, for one call, an SA that is gone from one that ignores the request.
type diagnosis struct {
	client *Client
	method mad.Method
	attr   mad.AttrID
	// mayAsk is false if the caller decides which MADs are sent.
	mayAsk bool

	before   *finding // the latest when the call began, which says nothing about it
	during   *finding
	timeouts uint64 // the Client's count when the call began; only if !isRefusedByHost
}

// How many unanswered copies are reason to look for the SA. The number is lower where a look can end the call.
const (
	suspectAfter        = 3
	suspectStoppedAfter = 2
)

// errNoSM ends a call early. It matches mad.ErrTimeout, in which the call would end otherwise.
var errNoSM = fmt.Errorf("%w (%w): no SM runs at its address; start one", ErrNoSA, mad.ErrTimeout)

func (c *Client) newDiagnosis(req *Request) diagnosis {
	d := diagnosis{client: c, method: req.Method, attr: req.Attr, mayAsk: req.Attempts <= 0 && req.Pacer == nil, before: c.checker.latest.Load()}
	if d.mayAsk && !d.isRefusedByHost() {
		d.timeouts = c.mad.Stats().Timeouts
	}
	return d
}

// isRefusedByHost reports whether a host whose SM has stopped answers the request. It drops all but Get and Set.
func (d *diagnosis) isRefusedByHost() bool {
	return d.method == mad.MethodGet || d.method == mad.MethodSet
}

// check asks where the SA is now, which may not be where the request went.
func (d *diagnosis) check(ctx context.Context, known *finding) *finding {
	route, err := d.client.currentRoute()
	if err != nil {
		return new(finding)
	}
	return d.client.checker.check(ctx, route.sa, known)
}

// beforeSend looks for the SA once there is reason to, and returns an error if waiting for it is of no use.
func (d *diagnosis) beforeSend(ctx context.Context, sent int) error {
	if !d.mayAsk || d.during != nil {
		return nil
	}
	if d.isRefusedByHost() {
		if sent >= suspectAfter {
			d.during = d.check(ctx, d.before)
		}
		return nil
	}
	// Other calls' time-outs count too, so that those in a queue need not each wait for their own.
	if d.client.mad.Stats().Timeouts-d.timeouts < suspectStoppedAfter {
		return nil
	}
	d.during = d.check(ctx, d.before)
	if d.during.health == absent {
		return errNoSM
	}
	return nil
}

// explainSilence adds the cause to a time-out, after sent copies on a port that has a link.
func (d *diagnosis) explainSilence(ctx context.Context, err error, sent int) error {
	err = mad.Cause(err)
	switch found := d.finalHealth(ctx); {
	case found == answering && sent > 0:
		return fmt.Errorf("%w: %w; %s", ErrIgnored, err, d.likelyCause())
	case found == answering: // it only queued behind requests that were ignored
		return err
	case found == absent:
		return fmt.Errorf("%w: %w; no SM runs at its address, so start one", ErrNoSA, err)
	case found == unchecked && d.client.smKey != 0:
		return fmt.Errorf("%w: %w; an SA may also ignore a request whose SM_Key is wrong", ErrNoSA, err)
	}
	return fmt.Errorf("%w: %w; check the SM and its host", ErrNoSA, err)
}

// explainDeadline adds what the call has learnt to the end of its context. That is too little for ErrIgnored or ErrNoSA,
// since a slow SA might still have answered.
func (d *diagnosis) explainDeadline(err error, sent int) error {
	switch {
	case d.during == nil || sent == 0:
	case d.during.health == answering:
		return fmt.Errorf("%w; the SA answers other requests, so it is slow with this one or ignores it: %s", mad.Cause(err), d.likelyCause())
	case d.during.health != unchecked:
		return fmt.Errorf("%w; the SA did not answer another request either, so check the SM and its host", mad.Cause(err))
	}
	return err
}

// finalHealth is answering only if the SA answers now, and was not found missing during the call.
func (d *diagnosis) finalHealth(ctx context.Context) health {
	if !d.mayAsk {
		return unchecked
	}
	latest := d.client.checker.latest.Load()
	for _, f := range []*finding{d.during, latest} {
		if f != nil && f != d.before && (f.health == silent || f.health == absent) {
			return f.health
		}
	}
	return d.check(ctx, latest).health
}

// explainUnsupported tells the status that an SA gives to a request that it lacks from the same one given by a host whose
// SM has stopped.
func (d *diagnosis) explainUnsupported(ctx context.Context) error {
	const status = mad.StatusUnsupportedAttr
	lacks := !d.isRefusedByHost() ||
		d.mayAsk && !d.isServedToAll() && d.check(ctx, d.client.checker.latest.Load()).health == answering
	if lacks {
		return &refusal{status, "the SA does not support this request"}
	}
	return fmt.Errorf("%w: %w; check that an SM is running", ErrNoSA, inWords(status))
}

// isServedToAll reports whether even a hardened SA serves the request to a client without its key.
func (d *diagnosis) isServedToAll() bool {
	switch d.attr {
	case mad.AttrClassPortInfo:
		return d.method == mad.MethodGet
	case AttrPathRecord:
		return d.method == mad.MethodGet || d.method == mad.MethodGetTable
	case mad.AttrInformInfo:
		return d.method == mad.MethodSet
	case AttrMCMemberRecord, AttrServiceRecord:
		return d.isRefusedByHost() || d.method == mad.MethodDelete
	}
	return false
}

// caps names the settings of NVIDIA's SM that limit a port's registrations.
var caps = map[mad.AttrID]string{
	AttrMCMemberRecord: "sa_etm_max_num_mcgs", AttrServiceRecord: "sa_etm_max_num_srvcs", mad.AttrInformInfo: "sa_etm_max_num_event_subs",
}

// likelyCause says why an SA that answers ClassPortInfo would leave this request unanswered, and what to do.
func (d *diagnosis) likelyCause() string {
	const mlx4 = "if the adapter is a ConnectX-3 (mlx4) with SR-IOV on, it drops this request, so use GetTable or set num_vfs to 0"
	const overloaded = "the SA may be overloaded or the link may lose packets, so see the SM's log and the port's error counters"
	const wrongKey = "OpenSM ignores a request whose SM_Key is wrong, so compare it with the SM's sa_key"
	switch isMemberGet := d.method == mad.MethodGet && d.attr == AttrMCMemberRecord; {
	case isMemberGet && d.client.smKey != 0:
		return mlx4 + "; also, " + wrongKey
	case isMemberGet:
		return mlx4 + "; otherwise " + overloaded
	case d.client.smKey != 0:
		return wrongKey
	case d.method == mad.MethodSet && caps[d.attr] != "":
		return "the port may have as many such records as a hardened SA allows, so release some or raise the SM's " + caps[d.attr]
	case !d.isServedToAll():
		return "a hardened SA (sa_enhanced_trust_model) serves it only to a client with the SM's sa_key, so give that as the SM_Key"
	}
	return overloaded
}
