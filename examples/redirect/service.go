package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// The service hands out numbered tickets, in a vendor class under a locally administered OUI.
var (
	requester = mad.Agent{Class: 0x31, ClassVersion: 1, OUI: 0x020001}
	responder = mad.Agent{Class: requester.Class, ClassVersion: 1, OUI: requester.OUI, Methods: []mad.Method{mad.MethodGet}}
)

const attrTicket mad.AttrID = 0x10

func newServer(redirect func(*mad.ServerRequest) (mad.Addr, bool)) *mad.Server {
	var tickets atomic.Uint32
	return mad.NewServer(responder, mad.ServerConfig{
		PayloadHandlers: map[mad.HandlerKey]mad.PayloadHandler{
			{Method: mad.MethodGet, Attr: attrTicket}: func(context.Context, *mad.ServerRequest) ([]byte, mad.Status) {
				return binary.BigEndian.AppendUint32(nil, tickets.Add(1)), 0
			},
		},
		Redirect: redirect,
	})
}

// ask fetches three tickets. Only the first request can be redirected: the client remembers the way.
func ask(ctx context.Context, port mad.Port, server mad.LID, out io.Writer) error {
	to, err := cli.AddrOf(ctx, port, server)
	if err != nil {
		return err
	}
	client, err := mad.Dial(port, requester, mad.ClientConfig{})
	if err != nil {
		return err
	}
	defer client.Close()

	fmt.Fprintf(out, "%s asks LID %v:\n", port.Name(), server)
	var reply mad.Reply
	for range 3 {
		before := client.Stats().Redirects
		if err := client.Do(ctx, &mad.Request{To: to, Method: mad.MethodGet, Attr: attrTicket}, &reply); err != nil {
			return err
		}
		if len(reply.Payload()) < 4 {
			return fmt.Errorf("%w: the reply from %v holds no ticket", mad.ErrMalformed, reply.From)
		}
		how := "directly"
		if client.Stats().Redirects > before {
			how = "after a redirection"
		}
		fmt.Fprintf(out, "  ticket %d from %v, %s\n", binary.BigEndian.Uint32(reply.Payload()), reply.From, how)
	}
	for _, r := range client.Redirects() {
		fmt.Fprintf(out, "  its table: %v -> %v on SL %d\n", r.From, r.To, r.To.SL)
	}
	return nil
}
