package ib_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/ibtest"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// exampleSubnet stands in for ib.Open, so that the examples run with no hardware.
func exampleSubnet() (context.Context, *ibtest.Fabric, *ib.Client) {
	ctx := context.Background()
	fabric, err := ibtest.NewFabric(ibtest.Config{})
	if err != nil {
		log.Fatal(err)
	}
	client, err := fabric.Open(ctx, 1)
	if err != nil {
		log.Fatal(err)
	}
	return ctx, fabric, client
}

// The package's functions use the default client. Without SetDefault, that opens the first active port.
func Example() {
	ctx, fabric, client := exampleSubnet()
	defer fabric.Close()
	defer ib.SetDefault(ib.SetDefault(client))

	group := ib.Group{MGID: ib.MustParseGID("ff12:1234:ffff::42"), Create: &ib.GroupParams{QKey: 0x1234}}
	first, err := ib.Join(ctx, group)
	if err != nil {
		log.Fatal(err)
	}
	second, err := ib.Join(ctx, group) // sends nothing
	if err != nil {
		log.Fatal(err)
	}
	first.Close() // nor does this
	fmt.Println("members at the SA:", len(fabric.Members(group.MGID)))
	second.Close()
	fmt.Println("members at the SA:", len(fabric.Members(group.MGID)))
	// Output:
	// members at the SA: 1
	// members at the SA: 0
}

func ExampleOpen() {
	ctx := context.Background()
	client, err := ib.Open(ctx, ib.WithPort("mlx5_0:1"))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close() // releases every handle
	fmt.Println(client.Port().Name())
}

func ExampleClient_Join() {
	ctx, fabric, client := exampleSubnet()
	defer fabric.Close()

	mgid := ib.MustParseGID("ff12:1234:ffff::42")
	m, err := client.Join(ctx, ib.Group{MGID: mgid, Create: &ib.GroupParams{QKey: 0x1234, MTU: sa.MTU2048}})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	fmt.Println(m.State().Status, m.State().MLID, m.State().MTU.Bytes())
	// Output: held 0xc001 2048
}

// printingQP stands for a UD queue pair of a verbs binding.
type printingQP struct{ afterSendTo func() }

func (printingQP) Attach(_ ib.GID, mlid ib.LID) { fmt.Println("attach to", mlid) }
func (printingQP) Detach(_ ib.GID, mlid ib.LID) { fmt.Println("detach from", mlid) }
func (qp printingQP) SendTo(g ib.GroupInfo) {
	fmt.Printf("send to %v with Q_Key %#x\n", g.MLID, g.QKey)
	qp.afterSendTo()
}

// A queue pair follows its group through an SM restart that changes the MLID.
func ExampleMembership_Updates() {
	ctx, fabric, client := exampleSubnet()
	defer fabric.Close()
	m, err := client.Join(ctx, ib.Group{Create: &ib.GroupParams{QKey: 0x1234}})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	qp := printingQP{afterSendTo: func() {
		if m.State().Status == ib.Held {
			fabric.RestartSM(ibtest.NewMLIDs)
		} else {
			m.Close()
		}
	}}

	first := true
	for u, err := range m.Updates(ctx) {
		if err != nil {
			break // ctx has ended, or m is closed
		}
		if u.MustReattach() {
			qp.Detach(u.MGID, u.Old.MLID) // ibv_detach_mcast
		}
		if first || u.MustReattach() {
			qp.Attach(u.MGID, u.MLID) // ibv_attach_mcast
		}
		if first || u.Changed() {
			qp.SendTo(u.GroupInfo) // set the Q_Key, and make a new address handle
		}
		first = false
	}
	// Output:
	// attach to 0xc001
	// send to 0xc001 with Q_Key 0x1234
	// detach from 0xc001
	// attach to 0xc002
	// send to 0xc002 with Q_Key 0x1234
}

func ExampleClient_RegisterService() {
	ctx, fabric, client := exampleSubnet()
	defer fabric.Close()

	r, err := client.RegisterService(ctx, ib.Service{ID: 0x1000, Name: "metadata", Data16: [8]uint16{7471}})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	providers, err := client.ServicesByID(ctx, 0x1000) // on any node
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range providers {
		fmt.Println(mad.Printable(p.Name), p.GID, p.Data16[0])
	}
	// Output: metadata fe80::200:0:0:301 7471
}

func ExampleClient_RegisterInform() {
	ctx, fabric, client := exampleSubnet()
	defer fabric.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	portIsDown := func(gid ib.GID) { fmt.Println(gid, "is down"); stop() }
	readAllPorts := func() {}

	s, err := client.RegisterInform(ctx, ib.Inform{Trap: sa.TrapPortDown})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	fabric.SetLink(2, false) // pulls another node's cable

	for event, err := range s.Events(ctx) {
		if err != nil {
			break // ctx has ended, or s is closed
		}
		if event.Gap {
			readAllPorts() // notices may have been missed
		} else if gid, ok := event.Notice.SubjectGID(); ok {
			portIsDown(gid)
		}
	}
	// Output: fe80::200:0:0:401 is down
}

func ExampleConflictError() {
	ctx, fabric, client := exampleSubnet()
	defer fabric.Close()
	mgid := ib.MustParseGID("ff12:1234:ffff::42")
	if _, err := client.Join(ctx, ib.Group{MGID: mgid, Create: &ib.GroupParams{QKey: 1}}); err != nil {
		log.Fatal(err)
	}

	_, err := client.Join(ctx, ib.Group{MGID: mgid, Create: &ib.GroupParams{QKey: 2}})
	var conflict *ib.ConflictError
	if errors.As(err, &conflict) {
		fmt.Println("the group's", conflict.Field, "is", conflict.Have)
	}
	// Output: the group's QKey is 0x1
}
