package ib_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// labFullService has a name that fills its field, and another value in every byte of its data.
func labFullService() (s ib.Service, printed map[string]uint64) {
	s = ib.Service{ID: 0x0102030405060708, Name: strings.Repeat("metadata", 8), PKey: mad.DefaultPKey, Lease: time.Hour}
	printed = map[string]uint64{"ServiceID": s.ID, "ServiceP_Key": 0xffff, "ServiceLease": 3600}
	next := uint64(0x80)
	value := func(bits, i int) (v uint64) {
		for range bits / 8 {
			v, next = v<<8|next, next+1
		}
		printed[fmt.Sprintf("ServiceData%d.%d", bits, i+1)] = v
		return v
	}
	for i := range s.Data8 {
		s.Data8[i] = uint8(value(8, i))
	}
	for i := range s.Data16 {
		s.Data16[i] = uint16(value(16, i))
	}
	for i := range s.Data32 {
		s.Data32[i] = uint32(value(32, i))
	}
	for i := range s.Data64 {
		s.Data64[i] = value(64, i)
	}
	return s, printed
}

func TestLabServiceHasEveryFieldAsSaqueryShowsIt(t *testing.T) {
	c := labOpen(t, labNode)
	service, printed := labFullService()
	service.Key = [16]byte{1, 2, 3}
	r := sim.Must(c.RegisterService(t.Context(), service))(t)

	other := service
	other.Data32[3]++
	_, err := c.RegisterService(t.Context(), other)
	var conflict *ib.ConflictError
	require.ErrorAs(t, err, &conflict)
	assert.Equal(t, "Data32", conflict.Field)

	listed := lab.Services(t, labNode)
	require.Len(t, listed, 1)
	assert.Equal(t, service.Name, listed[0].Name)
	for field, want := range printed {
		assert.Equal(t, want, listed[0].Record.Uint(t, field), field)
	}
	require.NoError(t, r.Close())
	labAwaitEntries(t, c, 0)
	require.Empty(t, lab.Services(t, labNode))
}

func TestLabServicesAreFoundByIDAndByName(t *testing.T) {
	ctx, a, b, seeker := t.Context(), labOpen(t, labNode), labOpen(t, labPeer), labOpen(t, labBystander)
	offer := func(c *ib.Client, node int, s ib.Service) ib.Provider {
		sim.Must(c.RegisterService(ctx, s))(t)
		return ib.Provider{GID: lab.GID(node), Service: s}
	}
	full, _ := labFullService()
	renamed, renumbered := full, full
	renamed.Name, renumbered.ID = "metadata", 0x1000
	both, sameID, sameName := offer(a, labNode, full), offer(b, labPeer, renamed), offer(b, labPeer, renumbered)

	assert.ElementsMatch(t, []ib.Provider{both, sameID}, sim.Must(seeker.ServicesByID(ctx, full.ID))(t))
	assert.ElementsMatch(t, []ib.Provider{both, sameName}, sim.Must(seeker.ServicesByName(ctx, full.Name))(t))
	assert.Equal(t, []ib.Provider{sameID}, sim.Must(seeker.ServicesByName(ctx, "metadata"))(t), "a prefix of the others' name")
	assert.Empty(t, sim.Must(seeker.ServicesByID(ctx, 0))(t))
	assert.Empty(t, sim.Must(seeker.ServicesByName(ctx, "meta"))(t))
}

func TestLabServiceOutlivesItsLease(t *testing.T) {
	const lease = 4
	wire, c := labTap(t), labOpen(t, labNode)
	r := sim.Must(c.RegisterService(t.Context(), ib.Service{ID: 0x1000, Name: "renewed", Lease: lease * time.Second}))(t)

	// The clock is OpenSM's own: twice over, a record with the same lease and no renewal expires.
	timer := labDialSA(t, labPeer)
	for range 2 {
		record := sa.ServiceRecord{ID: 0x2000, GID: lab.GID(labPeer), PKey: mad.DefaultPKey, Lease: lease}
		require.NoError(t, timer.Set(t.Context(), &record))
		labAwaitSlowly(t, "the lease to run out", func() bool {
			return errors.Is(timer.Get(t.Context(), &sa.ServiceRecord{ID: record.ID}), sa.StatusNoRecords)
		})
		listed := lab.Services(t, labNode)
		require.Len(t, listed, 1)
		require.EqualValues(t, lease, listed[0].Lease)
	}
	assert.Equal(t, ib.Held, r.State().Status)

	sets := wire.take().requests(lab.LID(t, labNode)).where(func(p labPacket) bool { return p.Method == mad.MethodSet })
	require.GreaterOrEqual(t, len(sets), 3)
	for i := range sets[1:] {
		assert.Less(t, sets[i+1].Time.Sub(sets[i].Time), (lease-1)*time.Second, "OpenSM may end a lease a second early")
	}
}
