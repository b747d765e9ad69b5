// Degraded prints every cable that runs narrower or slower than both its ends allow, or is not Active.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/madrigal-ib/madrigal/ib/topology"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

func main() {
	port, err := umad.Open("")
	if err != nil {
		log.Fatal(err)
	}
	subnet, err := topology.Discover(context.Background(), port, topology.Config{})
	for _, c := range subnet.Degraded() {
		fmt.Printf("%v to %v is %v at %v, and could run at %v\n", c.A, c.B, c.State(), c.Link, c.Best)
	}
	if err != nil { // last, since a silent node still leaves a graph
		log.Fatal(err)
	}
}
