package mad_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/madrigal-ib/madrigal/ib/ibtest"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

func ExampleParseGUID() {
	guid, _ := mad.ParseGUID("00:02:C9:03:00:A1:B2:C3")
	fmt.Println(guid)
	_, err := mad.ParsePKey("8001")
	fmt.Println(err)
	// Output:
	// 0x0002c90300a1b2c3
	// invalid P_Key "8001": ambiguous; write 0x8001 if it is hex, or 0x1f41 if it is decimal
}

// A server sends its requester to QP 23. The ports are simulated; umad.Open gives a real one.
func Example_redirection() {
	fabric, err := ibtest.NewFabric(ibtest.Config{Nodes: 3})
	if err != nil {
		log.Fatal(err)
	}
	defer fabric.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	serverLID := fabric.LID(1)

	class := mad.Agent{Class: 0x31, ClassVersion: 1, OUI: 0x020001}
	listener := class
	listener.Methods = []mad.Method{mad.MethodGet}
	qp1, err1 := fabric.Port(1).Register(listener)
	qp23, err2 := fabric.QP(1, 23, mad.GSIQKey)
	client, err3 := mad.Dial(fabric.Port(2), class, mad.ClientConfig{ManualRedirects: true})
	if err := errors.Join(err1, err2, err3); err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	server := mad.NewServer(class, mad.ServerConfig{
		PayloadHandlers: map[mad.HandlerKey]mad.PayloadHandler{
			{Method: mad.MethodGet, Attr: 0x10}: func(context.Context, *mad.ServerRequest) ([]byte, mad.Status) {
				return []byte("hello"), 0
			},
		},
		Redirect: func(*mad.ServerRequest) (mad.Addr, bool) { return mad.Addr{LID: serverLID, QPN: 23}, true },
	})
	ended := make(chan error, 2)
	go func() { ended <- server.Serve(ctx, qp1) }()
	go func() { ended <- server.ServeTarget(ctx, qp23) }()

	req := mad.Request{To: mad.Addr{LID: serverLID}, Method: mad.MethodGet, Attr: 0x10}
	var reply mad.Reply
	err = client.Do(ctx, &req, &reply)
	var redirect *mad.RedirectError
	if errors.As(err, &redirect) && redirect.To.LID == serverLID { // follow it only within the same port
		err = client.SetRedirect(req.To, redirect.To)
		if err == nil {
			err = client.Do(ctx, &req, &reply)
		}
	}
	fmt.Printf("%s from QP %d, error %v\n", reply.Payload()[:5], reply.From.QPN, err)
	// Output: hello from QP 23, error <nil>
}

// A class of one's own, whose server turns text into capitals. The ports are simulated; umad.Open gives a real one.
func Example_managementClass() {
	fabric, err := ibtest.NewFabric(ibtest.Config{Nodes: 3})
	if err != nil {
		log.Fatal(err)
	}
	defer fabric.Close()
	answer, err := shout(context.Background(), fabric.Port(1), fabric.Port(2), bytes.Repeat([]byte("hello "), 1000))
	fmt.Printf("%d bytes, %.11s, error %v\n", len(answer), answer, err)
	// Output: 6000 bytes, HELLO HELLO, error <nil>
}

// shout serves the class on one port, and sends it text from another.
func shout(ctx context.Context, serverPort, clientPort mad.Port, text []byte) ([]byte, error) {
	const attrShout = 0x10
	class := mad.Agent{Class: 0x31, ClassVersion: 1, OUI: 0x020001}
	at, err := serverPort.Attr()
	if err != nil {
		return nil, err
	}

	listener := class
	listener.Methods = []mad.Method{mad.MethodGet}
	requests, err := serverPort.Register(listener)
	if err != nil {
		return nil, err
	}
	defer requests.Close()
	server := mad.NewServer(listener, mad.ServerConfig{
		PayloadHandlers: map[mad.HandlerKey]mad.PayloadHandler{
			{Method: mad.MethodGet, Attr: attrShout}: func(_ context.Context, q *mad.ServerRequest) ([]byte, mad.Status) {
				return bytes.ToUpper(q.Payload()), 0
			},
		},
		OnError: func(err error) { log.Print(err) },
	})
	go server.Serve(ctx, requests) //nolint:errcheck // it ends when requests is closed

	client, err := mad.Dial(clientPort, class, mad.ClientConfig{})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var reply mad.Reply
	err = client.Do(ctx, &mad.Request{To: mad.Addr{LID: at.LID}, Method: mad.MethodGet, Attr: attrShout, Payload: text}, &reply)
	return reply.Payload(), err
}
