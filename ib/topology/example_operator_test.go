package topology_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/madrigal-ib/madrigal/ib/ibtest"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// Where do the packets go? On a real machine the port comes from umad.Open.
func ExampleTrace() {
	fabric, err := ibtest.NewFabric(ibtest.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer fabric.Close()

	hops, err := topology.Trace(context.Background(), fabric.Port(1), "node2", "node3", topology.Config{})
	for _, hop := range hops {
		fmt.Println(hop)
	}
	if err != nil { // last, since a broken way still has its first hops
		log.Fatal(err)
	}
	// Output:
	// node2 sim2 out 1 at 4xEDR
	// leaf0 in 3 out 4 at 4xEDR
	// node3 sim3 in 1
}

// What just changed? On a real machine the client comes from ib.Open.
func ExampleWatch() {
	fabric, _ := ibtest.NewFabric(ibtest.Config{})
	defer fabric.Close()
	client, err := fabric.Open(context.Background(), 1)
	if err != nil {
		log.Fatal(err)
	}
	for update, err := range topology.Watch(context.Background(), client, topology.WatchConfig{}) {
		if err != nil {
			log.Print(err) // an outage, which the watch outlasts
		}
		for _, change := range update.Changes {
			fmt.Println(change)
		}
		if len(update.Changes) > 0 {
			break
		}
		fabric.SetLink(2, false)
	}
	// Output:
	// missing node node2 sim2 (CA 0x0200000000000400)
	// missing cable leaf0[3] - node2 sim2[1]
}

func ExampleGraph_WriteSlurm() {
	fabric, _ := ibtest.NewFabric(ibtest.Config{})
	defer fabric.Close()
	g, err := topology.Discover(context.Background(), fabric.Port(1), topology.Config{})
	if err == nil {
		err = g.WriteSlurm(os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// # topology.conf for Slurm's topology/tree plugin, from the InfiniBand cables.
	// SwitchName=leaf0 Nodes=node0,node1,node2,node3
}
