package mad_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

func TestCountsSinceAnEarlierReading(t *testing.T) {
	const absent = -1
	reading := func(n int) (c mad.Counts) {
		if n != absent {
			c.Set(mad.LinkDownedCounter, uint64(n), 8)
		}
		return c
	}
	for readings, want := range map[[2]int]string{
		{3, 3}: "0", {3, 5}: "2", {200, 4}: "4", {3, 255}: ">255", {255, 255}: ">255", {absent, 5}: "-", {5, absent}: "-",
	} {
		assert.Equal(t, want, reading(readings[1]).Since(reading(readings[0])).Get(mad.LinkDownedCounter).String(), readings)
	}
}
