package counters

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
)

func TestPortFollowsASlashOrAColon(t *testing.T) {
	byLID, byGUID := target{tool.Address{LID: 2}, 17, true}, target{tool.Address{GUID: 0x0002c90300a1b2c3}, 1, true}
	for text, want := range map[string]target{
		"2/17": byLID, "2:17": byLID, "0x2/0x11": byLID, "0x0002c90300a1b2c3:1": byGUID, "0002:c903:00a1:b2c3/1": byGUID,
	} {
		got, err := ParseTarget(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}
