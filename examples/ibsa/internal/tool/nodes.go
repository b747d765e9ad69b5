package tool

import (
	"errors"
	"regexp"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// CheckNode refuses an argument that could name no node in any subnet, before the host is touched.
func CheckNode(text string) error {
	if _, err := new(topology.Graph).Find(text); !errors.Is(err, topology.ErrNoNode) {
		return &cli.UsageError{Err: err}
	}
	return nil
}

var hexWord = regexp.MustCompile(`(?i)(^|[\s,])[a-f][0-9a-f]{0,3}($|[\s,/])`)

// IsHexWord reports whether a list has an item such as c1 or db01. It reads as a LID in hex, but is meant as a name.
func IsHexWord(list string) bool { return hexWord.MatchString(list) }
