package diagnose

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/health"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/snoop"
)

// The tests of selftest that register nothing.

var (
	notReady = skip("the port is not ready")
	noSA     = skip("it needs an answer from the SA")
)

func failure(err error) verdict { return explain(Failed, err, "see ibsa doctor") }

func (r *trial) portIsReady(ctx context.Context) verdict {
	var state verdict
	for _, check := range []func(context.Context) verdict{r.modules, r.linkLayer, r.device, r.partition, r.portState} {
		state = check(ctx)
		if state.result == Failed {
			return state
		}
	}
	var err error
	r.attr, err = r.opened.Attr()
	if err != nil {
		return failure(err)
	}
	return state
}

func (r *trial) saAnswers(ctx context.Context) verdict {
	if r.attr.GUID == 0 {
		return notReady
	}
	result, info := health.SA(ctx, r.opened)
	if result.Status == health.OK {
		r.saInfo = &info
	}
	return verdictOf(result)
}

func (r *trial) requests(ctx context.Context) verdict {
	if r.saInfo == nil {
		return noSA
	}
	var err error
	r.answers, err = survey(ctx, r.opened, 0, ownQuestions(r.attr, r.mgid, r.serviceID))
	if err != nil {
		return failure(err)
	}
	if served := r.served(sa.AttrInformInfoRecord); len(served) > 0 {
		r.subscriptionsBefore = served[len(served)-1].records
	}
	if ignored := r.answers.ignored(); len(ignored) > 0 {
		return judgeIgnored(ctx, r.Tool, r.opened, ignored)
	}
	return pass("the SA answers all %d kinds that were tried", len(r.answers))
}

// served returns the questions for an attribute that the SA carries out. GetTable is last.
func (r *trial) served(attr mad.AttrID) answers {
	return slices.DeleteFunc(slices.Clone(r.answers), func(a answer) bool { return a.err != nil || a.record.Attr() != attr })
}

func (r *trial) portEvents(ctx context.Context) verdict {
	v := r.events(ctx)
	if v.result == Passed {
		v.finding += "; none was raised, since that would disturb the port"
	}
	return v
}

func (r *trial) pathToSM(ctx context.Context) verdict {
	if r.shared == nil {
		return noAgent
	}
	path, err := r.shared.Paths().ByLID(ctx, r.attr.SMLID, 0)
	switch {
	case err != nil:
		return failure(err)
	case path.DLID != r.attr.SMLID || path.SGID != r.attr.GID():
		return failure(fmt.Errorf("asked for a path to LID %v, and got one from %v to LID %v", r.attr.SMLID, path.SGID, path.DLID))
	}
	return pass("to the SM at LID %v, with SL %d, MTU %v and %v", path.DLID, path.SL, path.MTU, path.Rate)
}

func (r *trial) ownCounters(ctx context.Context) verdict {
	if r.attr.GUID == 0 {
		return notReady
	}
	keys, err := r.opened.PKeys()
	if err != nil {
		return failure(err)
	}
	full := slices.IndexFunc(keys, func(key mad.PKey) bool { return key.IsFull() && !key.SamePartition(0) })
	if full < 0 {
		return skip("the port is a full member of no partition, so it cannot ask itself")
	}
	perf, err := mad.DialPerf(r.opened, mad.ClientConfig{Attempts: tool.NodeAttempts})
	if err != nil {
		return failure(err)
	}
	defer perf.Close()
	counters, err := perf.Counters(ctx, mad.PerfTarget{LID: r.attr.LID, Port: uint8(r.info.Number), GUID: r.attr.GUID, PKey: keys[full]})
	switch {
	case err != nil && r.info.VirtualFunction:
		return verdict{Warned, mad.Cause(err).Error(), "read them on the host; not every adapter gives them to a virtual function"}
	case err != nil:
		return failure(err)
	}
	var counts mad.Counts // which shows one that is full as such
	counts.Set(mad.LinkDownedCounter, uint64(counters.LinkDownedCounter), 8)
	return pass("this port's were read, and none was cleared (LinkDownedCounter %v)", counts.Get(mad.LinkDownedCounter))
}

func (r *trial) snooping(ctx context.Context) verdict {
	available := r.ebpf(ctx)
	switch {
	case r.ProbeEBPF() != nil:
		return available
	case r.saInfo == nil:
		return noSA
	}
	err := r.Overhear(ctx, r.Port, func() error {
		_, err := r.greetSA(ctx, 0)
		return err
	})
	switch {
	case errors.Is(err, fs.ErrPermission):
		return explain(Warned, err, "run as root")
	case err != nil:
		return failure(err)
	case available.result != Passed:
		return available
	}
	return pass("a request to the SA and its answer were seen")
}

// Overhear returns once it has seen a port's Get of the SA's ClassPortInfo, which greet sends, and its answer.
func Overhear(ctx context.Context, port string, greet func() error) error {
	s, err := snoop.Open(ctx, snoop.Config{
		Traffic: true, Failures: true, Port: port, Classes: []mad.Class{mad.ClassSA}, Attrs: []mad.AttrID{mad.AttrClassPortInfo},
	})
	if err != nil {
		return err
	}
	defer s.Close()
	if err := greet(); err != nil {
		return err
	}
	sent := map[uint64]bool{}
	for {
		var e snoop.Event
		if err := s.Read(ctx, &e); err != nil {
			return fmt.Errorf("a request and its answer were not seen: %w", mad.Cause(err))
		}
		switch h := e.Header(); {
		case e.Kind == snoop.Sent && h.Method == mad.MethodGet:
			sent[h.TID] = true
		case e.Kind == snoop.Received && h.Method == mad.MethodGetResp && sent[h.TID]:
			return nil
		}
	}
}
