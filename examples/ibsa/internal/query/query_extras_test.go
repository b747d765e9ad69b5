package query

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

func TestPortCodesBecomeWords(t *testing.T) {
	ndr := mad.PortInfo{PortState: mad.PortActive, PortPhysicalState: 5, LinkWidthActive: 16, LinkSpeedActive: 4, LinkSpeedExtActive: 8}
	assert.Equal(t, output.Row{{"phys_state", output.Word("LinkUp")}, {"width", output.Word("2X")}, {"speed", output.Word("NDR")}}, describePort(&sa.PortInfoRecord{PortInfo: ndr}))
}
