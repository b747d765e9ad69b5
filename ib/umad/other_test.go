//go:build !linux

package umad

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRealPortsAreUnsupported(t *testing.T) {
	_, err := Open("")
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = Ports()
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}
