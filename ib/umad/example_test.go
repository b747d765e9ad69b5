package umad_test

import (
	"context"
	"fmt"
	"log"

	"github.com/madrigal-ib/madrigal/ib/umad"
)

func ExamplePorts() {
	ports, err := umad.Ports()
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range ports {
		if p.Problem != nil {
			fmt.Println(p.Name(), "cannot serve:", p.Problem)
			continue
		}
		fmt.Println(p.Name(), p.GUID, p.State, p.Rate)
	}
}

func ExamplePort_Watch() {
	ctx := context.Background()
	port, err := umad.Open("mlx5_0:1")
	if err != nil {
		log.Fatal(err)
	}
	defer port.Close()

	watcher, err := port.Watch()
	if err != nil {
		log.Print(err)
		return
	}
	for {
		event, err := watcher.Next(ctx)
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println(event)
	}
}
