package ibtest_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/ibtest"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

var mgid = ib.MustParseGID("ff12:1234:ffff::42")

func TestJoinReachesTheSA(t *testing.T) {
	fabric := ibtest.New(t, ibtest.Config{})
	client := fabric.Client(t, 1)
	_, err := client.Join(t.Context(), ib.Group{MGID: mgid, Create: &ib.GroupParams{}})
	require.NoError(t, err)
	require.Len(t, fabric.Members(mgid), 1)
}

func TestServiceOutlivesASilentRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := ibtest.New(t, ibtest.Config{})
		r, err := fabric.Client(t, 1).RegisterService(t.Context(), ib.Service{ID: 0x1000, Name: "metadata"})
		require.NoError(t, err)

		fabric.RestartSM(ibtest.Silent)
		require.Empty(t, fabric.Services())
		time.Sleep(time.Minute) // simulated
		require.Len(t, fabric.Services(), 1)
		require.Equal(t, ib.Restored, r.State().Status)
	})
}

// Outside a test, NewFabric and Open return errors. Two clients of one node stand for two processes.
func Example() {
	ctx := context.Background()
	fabric, err := ibtest.NewFabric(ibtest.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer fabric.Close()
	for range 2 {
		client, err := fabric.Open(ctx, 1)
		if err != nil {
			log.Fatal(err)
		}
		if _, err := client.Join(ctx, ib.Group{MGID: mgid, Create: &ib.GroupParams{}}); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(len(fabric.Members(mgid)), "member after", fabric.Count(mad.MethodSet, sa.AttrMCMemberRecord), "Set")
	// Output: 1 member after 1 Set
}

func ExampleIbsim() {
	var sim ibtest.Ibsim
	client, err := sim.Open(context.Background(), "h1")
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	fmt.Println(client.Port().Name())
}
