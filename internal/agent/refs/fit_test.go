package refs

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/kernelref"
)

func TestFitIsWhatTheKernelAsksFor(t *testing.T) {
	type record = sa.MCMemberRecord
	broadcast := record{QKey: 0xb1b, MTU: sa.MTU2048, Rate: sa.Rate10}
	for _, c := range []struct {
		group record
		why   string
	}{
		{broadcast, ""},
		{record{QKey: kernelref.UDPQKey, MTU: sa.MTU4096, Rate: sa.Rate100, HopLimit: 9}, ""},
		{record{QKey: 7}, "QKey"},
		{record{QKey: kernelref.UDPQKey, SL: 1}, "SL"},
		{record{QKey: kernelref.UDPQKey, TClass: 1}, "TClass"},
		{record{QKey: kernelref.UDPQKey, FlowLabel: 1}, "FlowLabel"},
		{record{QKey: 0xb1b, MTU: sa.MTU4096, Rate: sa.Rate10}, "MTU"},
		{record{QKey: 0xb1b, MTU: sa.MTU2048, Rate: sa.Rate40}, "Rate"},
		{record{QKey: 0xb1b, MTU: sa.MTU2048, Rate: sa.Rate10, HopLimit: 1}, "HopLimit"},
	} {
		if err := fit(c.group, broadcast); c.why == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, "its "+c.why)
		}
	}
	assert.ErrorIs(t, fit(record{}, record{}), errUnfit, "the kernel warns at a Q_Key of 0")
}
