package query

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/hold"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// watchServices is query with --watch.
func watchServices(ctx context.Context, t *tool.Tool, k *kind, f *filter) error {
	switch {
	case !t.Follow:
		return tool.UsageError("--interval goes with --watch")
	case k.attr != sa.AttrServiceRecord:
		return tool.UsageError("--watch is for services; ibsa watch prints the notices of ports and groups")
	case t.Has("timeout"):
		return tool.UsageError("--watch outlasts outages, and takes no --timeout")
	}
	query := ib.ServiceQuery{Interval: t.Interval}
	query.Name, _ = f.local.Get("name").(string)
	if strings.Contains(query.Name, `\`) { // it may be as it was printed, which the SA would not match
		query.Name = ""
	}
	query.ID = f.record.(*sa.ServiceRecord).ID
	query.All = query.ID == 0 && query.Name == ""
	f.local = append(f.local, f.indexed...)

	// Unlike other queries it joins the port's agent, which removes the watch's marker if this process is killed.
	client, err := t.Client(ctx, ib.WithSMKey(t.SMKey))
	if err != nil {
		return err
	}
	defer client.Close()
	w := serviceWatch{Tool: t, kind: k, filter: f, shown: map[providerID]bool{}}
	for set, err := range client.WatchServices(ctx, query) {
		switch {
		case ctx.Err() != nil:
		case errors.Is(err, ib.ErrInvalid), errors.Is(err, sa.ErrIgnored) && !w.answered:
			return w.explain(err)
		case err != nil:
			w.printOutage(w.explain(err))
		default:
			w.printSet(set)
		}
	}
	return nil
}

type providerID struct {
	gid  ib.GID
	id   uint64
	pkey ib.PKey
}

// A serviceWatch prints the changes of the providers that pass a filter.
type serviceWatch struct {
	*tool.Tool
	kind   *kind
	filter *filter
	// shown has those that passed it last time. One that passes no longer counts as removed.
	shown            map[providerID]bool
	answered, outage bool
}

func (w *serviceWatch) explain(err error) error {
	if errors.Is(err, sa.ErrIgnored) {
		return fmt.Errorf("%w (see --sm-key)", err)
	}
	return err
}

func (w *serviceWatch) printOutage(err error) {
	if !w.outage {
		w.Out.Event("outage", "outage: "+output.Text(mad.Cause(err)), output.Row{{"error", mad.Cause(err)}}, nil)
	}
	w.outage = true
}

func (w *serviceWatch) printSet(set ib.ServiceSet) {
	if w.outage {
		w.Out.Event("outage", "the SA answers again", output.Row{{"error", nil}}, nil)
	}
	for _, p := range slices.Concat(set.Added, set.Changed) {
		w.printChange(p, true)
	}
	for _, p := range set.Removed {
		w.printChange(p, false)
	}
	if !w.answered && len(w.shown) == 0 && !w.JSON {
		w.Note("no services found as yet")
	}
	w.answered, w.outage = true, false
}

func (w *serviceWatch) printChange(p ib.WatchedProvider, listed bool) {
	record := sa.ServiceRecord{
		ID: p.ID, GID: p.GID, PKey: p.PKey, Name: p.Name, Lease: sa.LeaseForever,
		Data8: p.Data8, Data16: p.Data16, Data32: p.Data32, Data64: p.Data64,
	}
	if p.Lease != ib.LeaseForever {
		record.Lease = uint32(p.Lease.Seconds())
	}
	fields, id := w.kind.row(&record), providerID{p.GID, p.ID, p.PKey}
	var change string
	switch passes := listed && w.filter.matches(fields); {
	case passes && w.shown[id]:
		change = "changed"
	case passes:
		change, w.shown[id] = "added", true
	case w.shown[id]:
		change = "removed"
		delete(w.shown, id)
	default:
		return
	}
	headline := fmt.Sprintf("%v at %v %s", hold.ServiceSubject(p.Service), p.GID, change)
	if p.Doubtful {
		headline += ", doubtful"
	}
	if p.NoPath {
		headline += ", no path"
	}
	summary := append(output.Row{{"change", change}, {"doubtful", p.Doubtful}, {"no_path", p.NoPath}}, fields...)
	w.Out.Event(w.kind.Kind, headline+w.details(fields), summary, nil)
}

// details has the lease, and the data that is not zero or, with -v, all of it.
func (w *serviceWatch) details(fields output.Row) string {
	blank := w.kind.row(new(sa.ServiceRecord))
	details := " lease=" + output.Text(append(leaseInWords(fields), fields...).Get("lease"))
	for _, f := range fields {
		if value := output.Text(f.Value); strings.HasPrefix(f.Name, "data") && (w.Verbose || value != output.Text(blank.Get(f.Name))) {
			details += " " + f.Name + "=" + strings.ReplaceAll(value, " ", ",")
		}
	}
	return details
}
