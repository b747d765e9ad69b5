package counters

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

func TestCountersAreAsWideAsTheNodeKeepsThem(t *testing.T) {
	var narrow mad.Counts
	narrow.Set(mad.PortXmitData, math.MaxUint32, 32)
	narrow.Set(mad.SymbolErrorCounter, 1, 16)
	narrow.Set(mad.PortXmitWait, 9, 32)
	wideTraffic := narrow
	wideTraffic.Set(mad.PortXmitData, 1<<60+1, 64)
	wide := wideTraffic
	wide.Set(mad.SymbolErrorCounter, 2, 64)
	wide.Set(mad.PortUnicastRcvPkts, 3, 64)
	for counts, want := range map[mad.Counts]string{
		narrow:      ">16.0 GiB 4294967295 symbol_error_counter=1 -",
		wideTraffic: "4.0 EiB 1152921504606846977 symbol_error_counter=1 -",
		wide:        "4.0 EiB 1152921504606846977 symbol_error_counter=2 3",
	} {
		r := countsRow(counts, false)
		assert.Equal(t, want, output.Text([]any{countersLayout.Brief(r).Get("sent"), r.Get("port_xmit_data"), countedErrors(r), r.Get("port_unicast_rcv_pkts")}))
	}
}
