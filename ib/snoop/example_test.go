package snoop_test

import (
	"context"
	"fmt"
	"log"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/snoop"
)

func Example() {
	ctx := context.Background()
	s, err := snoop.Open(ctx, snoop.Config{Failures: true, Withdrawals: true, Port: "mlx5_0:1"})
	if err != nil {
		log.Fatal(err) // says what to load or grant
	}
	defer s.Close()

	var e snoop.Event
	for err = s.Read(ctx, &e); err == nil; err = s.Read(ctx, &e) {
		if e.Kind == snoop.Gap {
			fmt.Println(e.Lost, "were lost")
			continue
		}
		d := snoop.Describe(&e)
		fmt.Println(e.Sender, d.Class, d.Method, d.Attr, e.Kind)
	}
	log.Print(err)
}

func ExampleFeedPathCache() {
	ctx := context.Background()
	var cache *sa.PathCache // from ib.Client's Paths, or sa.NewPathCache

	if feed, err := snoop.FeedPathCache(ctx, cache); err != nil {
		log.Print("paths will be corrected only by age: ", err)
	} else {
		defer feed.Close()
	}
}

func ExampleRepairDeletes() {
	ctx := context.Background()
	var client *ib.Client // from ib.Open

	if repairer, err := snoop.RepairDeletes(ctx, client); err != nil {
		log.Print("only the probe will find what others delete: ", err)
	} else {
		defer repairer.Close()
	}
}

func ExampleAdoptJoins() {
	adopter, err := snoop.AdoptJoins(context.Background(), ib.WithPort("mlx5_0"))
	if err != nil {
		log.Print(err)
		return
	}
	defer adopter.Close()
	for _, a := range adopter.Status().Adoptions {
		fmt.Println(a.PID, mad.Printable(a.Command), a.MGID)
	}
}

func ExampleDescribe() {
	var e snoop.Event
	header := mad.Header{Class: mad.ClassSA, Method: mad.MethodGetResp, Attr: sa.AttrPathRecord, Status: sa.StatusNoRecords}
	_ = header.Encode(e.MAD[:])
	_ = (&sa.PathRecord{DGID: mad.MustParseGID("fe80::7")}).Encode(e.MAD[sa.DataOffset:])

	d := snoop.Describe(&e)
	fmt.Println(d.Class, d.Method, d.Attr, "-", d.Status)
	for _, field := range d.Summary {
		fmt.Println(field.Name, field)
	}
	// Output:
	// SA GetResp PathRecord - no records (MAD status 0x0300)
	// DGID fe80::7
}
