package main

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/madrigal-ib/madrigal/ib/ibtest"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

func simulated(ctx context.Context, out io.Writer) error {
	fmt.Fprintln(out, "On a simulated fabric, the server on node 1 sends node 2 to QP 23 and node 3 to QP 34.")
	fabric, err := ibtest.NewFabric(ibtest.Config{Nodes: 4})
	if err != nil {
		return err
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	defer fabric.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	home := fabric.LID(1)
	queuePairs := map[mad.LID]uint32{fabric.LID(2): 23, fabric.LID(3): 34}
	server := newServer(func(q *mad.ServerRequest) (mad.Addr, bool) {
		qpn, ok := queuePairs[q.From.LID]
		return mad.Addr{LID: home, QPN: qpn}, ok
	})
	qp1, err := fabric.Port(1).Register(responder)
	if err != nil {
		return err
	}
	serving.Go(func() { _ = server.Serve(ctx, qp1) }) // if a server fails, so does ask
	for _, qpn := range queuePairs {
		qp, err := fabric.QP(1, qpn, mad.GSIQKey)
		if err != nil {
			return err
		}
		serving.Go(func() { _ = server.ServeTarget(ctx, qp) })
	}

	for _, node := range []int{2, 3} {
		if err := ask(ctx, fabric.Port(node), home, out); err != nil {
			return err
		}
	}
	return nil
}
