package ibprom_test

import (
	"context"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/ibprom"
	"github.com/madrigal-ib/madrigal/ib/ibtest"
)

// A program exports the state of its own client. On a real machine the client comes from ib.Open, and the registry is
// served with promhttp.
func ExampleNewClientCollector() {
	ctx := context.Background()
	fabric, _ := ibtest.NewFabric(ibtest.Config{})
	defer fabric.Close()
	client, err := fabric.Open(ctx, 1)
	if err == nil {
		_, err = client.RegisterService(ctx, ib.Service{ID: 0x1000, Name: "metadata"})
	}
	if err != nil {
		log.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(ibprom.NewClientCollector(ctx, client, ibprom.Config{}))

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if n := series.GetGauge().GetValue(); family.GetName() == "ib_agent_registrations" && n > 0 {
				labels := series.GetLabel()
				fmt.Println(n, labels[0].GetValue(), "is", labels[2].GetValue(), "on", labels[1].GetValue())
			}
		}
	}
	// Output: 1 service is held on sim1:1
}
