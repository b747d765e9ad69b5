package testfabric_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

var queueCases = []conformanceCase{
	{"writes wait in order beyond the limit on queueing, and a query overtakes them", func(t *testing.T, s subnet) {
		const writes = 12 // at one a second, the last waits longer than OpenSM lets a query
		s.slowWrites(t, 1)
		p := newPeer(t, s.port(t, 1))
		began := time.Now()
		for n := range uint64(writes) {
			rec := p.service(n / 2)
			p.send([]mad.Method{mad.MethodSet, mad.MethodDelete}[n%2], 0x7, &rec)
		}
		last := p.service(writes/2 - 1)
		p.send(mad.MethodGet, 0x7, &last)

		var order []uint32
		for range writes + 1 {
			m := receive(t, p.agent, patience)
			require.NotNil(t, m, "a request was dropped")
			if uint32(m.TID) == writes+1 {
				require.Less(t, len(order), writes/2, "the query waited for the writes")
				require.Equal(t, sa.StatusNoRecords, m.Status)
				continue
			}
			require.Zero(t, m.Status, "each Delete finds the record of the Set before it")
			order = append(order, uint32(m.TID))
		}
		require.IsIncreasing(t, order)
		require.Greater(t, time.Since(began), 11*time.Second)
	}},
}
