package main

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

func onPort(ctx context.Context, opts options, out io.Writer) error {
	port, err := umad.Open(opts.port)
	if err != nil {
		return err
	}
	defer port.Close()
	attr, err := port.Attr()
	switch {
	case err != nil:
		return err
	case attr.State != mad.PortActive:
		return &mad.OpError{Op: "start", Port: port.Name(), Err: mad.ErrPortDown}
	case opts.ask != 0:
		return ask(ctx, port, opts.ask, out)
	}

	qp1, err := port.Register(responder)
	if err != nil {
		return err
	}
	if opts.serve {
		fmt.Fprintf(out, "Serving at LID %v.\n", attr.LID)
		server := newServer(func(*mad.ServerRequest) (mad.Addr, bool) { return mad.Addr{LID: opts.to}, opts.to != 0 })
		if err := server.Serve(ctx, qp1); ctx.Err() == nil {
			return err
		}
		stats := server.Stats()
		fmt.Fprintf(out, "Requests: %d, of which redirected: %d.\n", stats.Requests, stats.Redirects)
		return nil
	}

	fmt.Fprintln(out, "Without verbs a port has only QP1, so the server moves its requester to another service level.")
	server := newServer(func(q *mad.ServerRequest) (mad.Addr, bool) { return mad.Addr{LID: attr.LID, SL: 1}, q.From.SL != 1 })
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(ctx, qp1) }) // if it fails, so does ask
	defer serving.Wait()
	defer qp1.Close()
	return ask(ctx, port, attr.LID, out)
}
