package umad

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

func TestLinkIsTheKernelsRateWhileThereIsOne(t *testing.T) {
	for rate, want := range map[string]mad.Link{
		"2.5 Gb/sec (1X SDR)": {Lanes: 1, Speed: mad.SDR}, "40 Gb/sec (4X FDR10)": {Lanes: 4, Speed: mad.FDR10},
		"100 Gb/sec (2X HDR)": {Lanes: 2, Speed: mad.HDR}, "800 Gb/sec (4X XDR)": {Lanes: 4, Speed: mad.XDR},
		"1600 Gb/sec (4X GDR)": {}, "": {},
	} {
		assert.Equal(t, want, PortInfo{State: mad.PortInit, Rate: rate}.Link(), rate)
		assert.Zero(t, PortInfo{State: mad.PortDown, PhysState: "Polling", Rate: rate}.Link(), rate)
	}
}
