package manual_test

import (
	"context"
	"fmt"
	"log"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/verbs"
)

// The program that opens docs/multicast.md. It needs a real port, so it is only compiled.
func Example_receive() {
	ctx := context.Background()
	client, err := ib.Open(ctx, ib.WithPort("mlx5_0:1"))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	mgid := ib.MustParseGID("ff12:1234:ffff::42")
	m, err := client.Join(ctx, ib.Group{MGID: mgid, Create: &ib.GroupParams{QKey: 0x1234}})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()

	conn, err := verbs.Listen(ctx, m, verbs.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	buf := make([]byte, conn.MTU())
	for {
		n, from, err := conn.ReadFrom(buf)
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Printf("%v sent %q\n", from, buf[:n])
	}
}

// The program that opens docs/services.md. It needs a real port, so it is only compiled.
func Example_directory() {
	ctx := context.Background()
	client, err := ib.Open(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	r, err := client.RegisterService(ctx, ib.Service{ID: 0x1000, Name: "store", Data16: [8]uint16{7471}})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	for set, err := range client.WatchServices(ctx, ib.ServiceQuery{ID: 0x1000}) {
		if err != nil {
			log.Print(err) // do not break: the watch outlasts an outage
		}
		for _, p := range set.Added {
			fmt.Println(p.GID, "listens on port", p.Data16[0])
		}
		for _, p := range set.Removed {
			fmt.Println(p.GID, "has left")
		}
	}
}
