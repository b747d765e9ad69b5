package sa_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/madrigal-ib/madrigal/ib/ibtest"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

func ExampleDial() {
	port, err := umad.Open("") // or "mlx5_0:1"
	if err != nil {
		log.Fatal(err)
	}
	defer port.Close()

	client, err := sa.Dial(port, sa.Config{})
	if err != nil {
		log.Print(err)
		return
	}
	defer client.Close()

	var info mad.ClassPortInfo
	err = client.Get(context.Background(), &info)
	fmt.Printf("%#x %v\n", info.CapabilityMask, err)
}

// simulated returns a client on a simulated subnet of three adapters, so that the examples run anywhere.
func simulated() (client *sa.Client, stop func()) {
	fabric, err := ibtest.NewFabric(ibtest.Config{Nodes: 3})
	if err != nil {
		log.Fatal(err)
	}
	client, err = sa.Dial(fabric.Port(1), sa.Config{})
	if err != nil {
		log.Fatal(err)
	}
	return client, func() { _ = errors.Join(client.Close(), fabric.Close()) }
}

func ExampleGetTable() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	adapters := sa.NodeRecord{NodeInfo: mad.NodeInfo{NodeType: mad.NodeCA}}
	for node, err := range sa.GetTable(ctx, client, &adapters) {
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println(node.LID, mad.Printable(node.NodeDescription))
	}
	// Output:
	// 1 node0 sim0
	// 2 node1 sim1
	// 3 node2 sim2
}

func ExampleClient_Get() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	path := sa.PathRecord{SLID: 1, DLID: 3, MTU: sa.MTU1024}
	switch err := client.Get(ctx, &path, &path.SL); { // and SL must be 0
	case errors.Is(err, sa.StatusNoRecords):
		fmt.Println("no such path")
	case err != nil:
		log.Print(err)
	default:
		fmt.Println(path.DGID, path.MTU, path.Rate)
	}
	// Output:
	// fe80::200:0:0:401 1024 100 Gb/s
}

func ExampleClient_Do() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	req := sa.Request{Method: mad.MethodGetTable, Attr: 0x0020, Mask: 1, Data: []byte{0, 3}} // the links from LID 3
	var rep sa.Reply
	err := client.Do(ctx, &req, &rep)
	fmt.Printf("%x in records of %d bytes, %v\n", rep.Data, rep.RecordSize, err)
	// Output:
	// 0003010300040000 in records of 8 bytes, <nil>
}

func ExamplePathCache() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()
	paths := sa.NewPathCache(client, sa.PathCacheConfig{})
	defer paths.Close()

	path, err := paths.ByLID(ctx, 3, 0) // 0 is the default partition
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(path.DGID, path.SL, path.MTU)

	// Traffic on that path has failed: have the next lookup ask the SA.
	paths.Invalidate(sa.PathMatch{DLID: path.DLID, DGID: path.DGID})
	// Output:
	// fe80::200:0:0:401 0 4096
}
