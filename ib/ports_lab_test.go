//go:build linux

package ib_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func TestLabOpenAllLeavesOutThePortsThatManageNVLink(t *testing.T) {
	lab.Require(t)
	lab.ManageNVLink(t, 0)
	lab.ManageNVLink(t, 2)
	var names []string
	for _, c := range sim.Must(ib.OpenAll(t.Context()))(t) {
		names = append(names, c.Port().Name())
		assert.NoError(t, c.Close())
	}
	assert.Equal(t, []string{lab.Port(1), lab.Port(3)}, names)
}
