package agent

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzUnclearedKeys(f *testing.F) {
	f.Add([]byte("\x00\x24\x01" + string(make([]byte, 40))))
	f.Fuzz(func(t *testing.T, lines []byte) {
		assert.LessOrEqual(t, unclearedKeys(append([]byte("madrigal journal\x00\x01"), lines...)), len(lines)/40)
	})
}
