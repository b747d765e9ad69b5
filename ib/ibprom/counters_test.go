package ibprom

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

func TestEveryCounterHasANameOfItsOwn(t *testing.T) {
	for counter := range (mad.Counts{}).All() {
		assert.NotEmpty(t, counterNames[counter], counter)
	}
	assert.Len(t, slices.Compact(slices.Sorted(maps.Values(counterNames))), len(counterNames))
}
