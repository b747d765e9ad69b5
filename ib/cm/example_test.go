package cm_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/madrigal-ib/madrigal/ib/cm"
	"github.com/madrigal-ib/madrigal/ib/ibtest"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

func ExampleParse() {
	wire, _ := cm.Marshal(&cm.REJ{RemoteCommID: 7, Reason: cm.RejectInvalidServiceID}, 1)

	message, err := cm.Parse(wire)
	if err != nil {
		log.Print(err)
		return
	}
	if rej, ok := message.(*cm.REJ); ok {
		fmt.Println("rejected:", rej.Reason)
	}
	// Output: rejected: invalid service ID
}

func ExampleKeepAlive() {
	ctx := context.Background()
	fabric, _ := ibtest.NewFabric(ibtest.Config{Nodes: 2})
	defer fabric.Close()
	port, peerPort := fabric.Port(0), fabric.Port(1)
	here, _ := port.Attr()
	peer, _ := peerPort.Attr()
	farSide, _ := cm.NewKeepAlive(peerPort, cm.KeepAliveConfig{})
	defer farSide.Close()
	farEnd, _ := farSide.Watch(cm.Connection{Peer: mad.Addr{LID: here.LID}, LocalQPN: 0x51, RemoteQPN: 0x48})
	react := func(v cm.Verdict) {
		if v == cm.Alive {
			_ = farEnd.Close() // the peer now closes, and sends no DREQ
		}
	}

	keepAlive, err := cm.NewKeepAlive(port, cm.KeepAliveConfig{Interval: time.Second})
	if err != nil {
		log.Print(err)
		return
	}
	defer keepAlive.Close()

	conn, err := keepAlive.Watch(cm.Connection{Peer: mad.Addr{LID: peer.LID}, LocalQPN: 0x48, RemoteQPN: 0x51})
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close() // before the QP is destroyed

	for change, err := range keepAlive.Changes(ctx) {
		if err != nil || change.Verdict == cm.Lost {
			break
		}
		react(change.Verdict)
	}
	fmt.Println(conn.Verdict())
	// Output: lost
}

func ExampleOpenKernelTable() {
	port, err := umad.Open("mlx5_0:1")
	if err != nil {
		log.Print(err)
		return
	}
	defer port.Close()

	table, err := cm.OpenKernelTable(port.Name())
	if err != nil {
		log.Print(err)
		return
	}
	defer table.Close()
	keepAlive, err := cm.NewKeepAlive(port, cm.KeepAliveConfig{Table: table})
	if err != nil {
		log.Print(err)
		return
	}
	defer keepAlive.Close()
}

func ExampleProbe() {
	ctx := context.Background()
	port, err := umad.Open("mlx5_0:1")
	if err != nil {
		log.Print(err)
		return
	}
	defer port.Close()

	snooper, err := snoop.OpenCM(ctx, port.Name())
	if err != nil {
		log.Print(err)
		return
	}
	defer snooper.Close()
	keepAlive, err := cm.NewKeepAlive(port, cm.KeepAliveConfig{Snooper: snooper})
	if err != nil {
		log.Print(err)
		return
	}
	defer keepAlive.Close()

	// Connect only now, so that the handshake is overheard.
	conn, err := keepAlive.Watch(cm.Connection{
		Peer: mad.Addr{LID: 4}, LocalQPN: 0x48, RemoteQPN: 0x51, Probe: cm.DREQProbe,
	})
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close()
}
