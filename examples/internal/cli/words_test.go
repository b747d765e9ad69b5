package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestClosestSuggestsOnlyWhatIsNear(t *testing.T) {
	names := []string{"join", "status", "gc", "node_description", "ports", "path"}
	for typo, want := range map[string]string{
		"jion": "join", "joinn": "join", "STATSU": "status", "stat": "status", "desc": "node_description", "port": "ports",
		"ls": "", "x": "", "": "", "frobnicate": "", strings.Repeat("status", 1000): "",
	} {
		assert.Equal(t, want, Closest(typo, names), "%.20s", typo)
	}
}
