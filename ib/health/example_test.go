package health_test

import (
	"context"
	"fmt"
	"log"

	"github.com/madrigal-ib/madrigal/ib/health"
	"github.com/madrigal-ib/madrigal/ib/ibtest"
)

// Is this host well? On a real machine, leave out the fabric and Config.Host.
func Example() {
	fabric, err := ibtest.NewFabric(ibtest.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer fabric.Close()
	fabric.SetLink(2, false)

	report := health.Check(context.Background(), health.Config{Ports: 2, Rate: 100, Peer: "node3", Host: fabric.Host(1, 2)})
	for _, failure := range report.Failures() {
		fmt.Println(failure)
	}
	// Output:
	// ports: 1 of 2 active at 100 Gb/s; mend the ports that fail
	// sim2:1 port-state: Down (Polling): it has no link; check the cable and the switch
}
