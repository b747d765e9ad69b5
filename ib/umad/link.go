package umad

import (
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Link returns the width and speed at which the port runs. It returns zero if they cannot be read from Rate. It also
// returns zero while the port has no link, because Rate then holds a default or the last rate.
func (p PortInfo) Link() mad.Link {
	if p.State <= mad.PortDown && p.PhysState != mad.PhysLinkUp.String() {
		return mad.Link{}
	}
	_, words, _ := strings.Cut(p.Rate, "(")
	link, _ := mad.ParseLink(strings.TrimSuffix(words, ")")) // a speed that is too new for it is unknown
	return link
}
