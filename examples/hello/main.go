// Hello joins a multicast group on the first active port, and prints the membership's state until it is interrupted.
// It is the README's program.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/madrigal-ib/madrigal/ib"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	mgid := ib.MustParseGID("ff12:1234:ffff::42")
	m, err := ib.Join(ctx, ib.Group{MGID: mgid, Create: &ib.GroupParams{QKey: 0x1234}})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close() // the port leaves when its last holder has
	for u, err := range m.Updates(ctx) {
		if err == nil {
			fmt.Println(u.Status, u.MLID) // held; after an SM restart, lost and restored
		}
	}
}
