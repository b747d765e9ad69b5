package kind

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/ib/sa"
)

func TestReferableNeverCostsAReceiverItsPackets(t *testing.T) {
	for parts, want := range map[Parts]Parts{1: 1, 2: 0, 4: 0, 8: 8, 3: 1, 9: 9, 10: 0, 12: 8, 15: 9} {
		assert.Equal(t, want, Referable(parts), "of %d", parts)
	}
}

func TestOnlyAnEqualUnsubscribeRemovesASubscription(t *testing.T) {
	info := informInfo(64, false)
	key, parts := RemovedBy(&info)
	assert.Equal(t, Wish{Key: key, Parts: parts}, InformWish(64))
	info.RespTimeValue++
	_, parts = RemovedBy(&info)
	assert.Zero(t, parts)
}

func TestNilRecordRemovesNothing(t *testing.T) {
	for _, record := range []sa.Record{nil, (*sa.MCMemberRecord)(nil), (*sa.ServiceRecord)(nil), (*sa.InformInfo)(nil)} {
		_, parts := RemovedBy(record)
		assert.Zero(t, parts)
	}
}
