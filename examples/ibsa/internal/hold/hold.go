package hold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A holder keeps registrations, and prints their changes.
type holder struct {
	*tool.Tool
	client *ib.Client
	// following counts the goroutines that print. They end when the client is closed.
	following sync.WaitGroup
	held      []subject
}

// hold makes registrations and keeps them until ctx ends. If one cannot be made, it releases the others.
func hold(ctx context.Context, t *tool.Tool, register func(context.Context, *holder) error) error {
	client, err := t.Client(ctx)
	if err != nil {
		return err
	}
	h := &holder{Tool: t, client: client}
	registering, cancel := t.Limited(ctx, 0)
	defer cancel()
	err = register(registering, h)
	if err == nil {
		if t.Terminal {
			t.Note("holding on %s; press Ctrl-C to stop", client.Port().Name())
		}
		<-ctx.Done()
	}
	closeErr := t.Release(client) // before any printing, which a stalled reader would block
	h.following.Wait()
	for _, s := range h.held {
		h.print(s, ib.Update{Status: ib.Released}, nil)
	}
	if err != nil && closeErr != nil {
		t.Note("%v", closeErr)
	}
	return cmp.Or(err, closeErr)
}

// follow prints the first update before it returns, so that the output is in the order of the arguments.
func follow[U any](ctx context.Context, h *holder, s subject, updates func(context.Context) iter.Seq2[U, error], split func(U) (ib.Update, output.Row)) {
	h.held = append(h.held, s)
	printed := make(chan struct{})
	began := sync.OnceFunc(func() { close(printed) })
	h.following.Go(func() {
		defer began()
		for update, err := range updates(context.Background()) {
			if err != nil {
				return
			}
			u, details := split(update)
			h.print(s, u, details)
			began()
		}
	})
	select {
	case <-printed:
	case <-ctx.Done():
	}
}

func bare(u ib.Update) (ib.Update, output.Row) { return u, nil }

func (h *holder) print(s subject, u ib.Update, details output.Row) {
	if s.latest != nil {
		s = s.latest()
	}
	headline := fmt.Sprintf("%v %v", s, u.Status)
	if u.Err != nil {
		headline += ": " + output.Text(mad.Cause(u.Err))
	}
	h.Out.Event(s.Kind, headline, s.Row(h.client.Port().Name(), u), details)
}

// Join is ibsa join.
func Join(ctx context.Context, t *tool.Tool) error {
	mgids, err := tool.ParseList(t.Args, func(text string) (mad.GID, error) {
		mgid, err := mad.ParseGID(text)
		if err == nil && !mgid.IsMulticast() {
			err = fmt.Errorf("%v is not an MGID, which starts with ff", mgid)
		}
		return mgid, err
	})
	if err != nil {
		return err
	}
	for _, name := range []string{"qkey", "pkey", "sl", "mtu", "rate"} {
		if t.Has(name) && !t.Create {
			return tool.UsageError("--%s describes a group to create; add --create, or leave it out", name)
		}
	}
	g := t.Group
	t.Params.PKey = t.PKey
	if t.Create {
		g.Create = &t.Params
	}
	g.State = cmp.Or(g.State, ib.FullMember)
	if len(mgids) == 0 && !t.Create {
		return tool.UsageError("give the MGID of a group; ibsa query groups lists them")
	} else if len(mgids) == 0 {
		mgids = []mad.GID{{}}
	}
	return hold(ctx, t, func(ctx context.Context, h *holder) error {
		for _, g.MGID = range mgids {
			done := t.WaitingFor("group " + g.MGID.String())
			m, err := h.client.Join(ctx, g)
			done()
			if errors.Is(err, ib.ErrNoGroup) && !g.Wait && !t.Create {
				return fmt.Errorf("group %v does not exist on the subnet of %s; add --create or --wait", g.MGID, h.client.Port().Name())
			} else if err != nil {
				return err
			}
			follow(ctx, h, groupSubject(m.State().MGID, g.State), m.Updates, func(u ib.GroupUpdate) (ib.Update, output.Row) {
				return u.Update, groupDetails(u.Update, u.GroupInfo)
			})
		}
		return nil
	})
}
