package mad

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
)

// MaxHops is the length of the longest directed route.
const MaxHops = 63

// A Route is a directed route. It lists the port by which a packet leaves each node, starting at the local node. The
// zero Route leads to the local node. Routes can be compared and used as map keys.
type Route struct{ ports string }

// Then returns r followed by more hops. Only a switch passes a packet on.
func (r Route) Then(ports ...uint8) Route { return Route{r.ports + string(ports)} }

// Ports returns a copy of the hops.
func (r Route) Ports() []uint8 { return []uint8(r.ports) }

// String returns the form that smpquery -D takes, such as "0,1,17". The first 0 stands for the local node.
func (r Route) String() string {
	b := []byte{'0'}
	for i := range len(r.ports) {
		b = strconv.AppendUint(append(b, ','), uint64(r.ports[i]), 10)
	}
	return string(b)
}

// ParseRoute reads what String returns.
func ParseRoute(text string) (Route, error) {
	hops := strings.SplitN(text, ",", MaxHops+3)
	if strings.TrimSpace(hops[0]) != "0" {
		return Route{}, fmt.Errorf("%.64q is not a directed route, which starts with 0, as in 0,1,17", text)
	}
	var r Route
	for _, hop := range hops[1:] {
		port, err := strconv.ParseUint(strings.TrimSpace(hop), 10, 8)
		if err != nil {
			return Route{}, fmt.Errorf("%.64q is not a directed route: give at most %d port numbers after the 0", text, MaxHops)
		}
		r = r.Then(uint8(port))
	}
	if err := r.check(); err != nil {
		return Route{}, fmt.Errorf("%.64q: %w", text, err)
	}
	return r, nil
}

func (r Route) check() error {
	if len(r.ports) > MaxHops {
		return fmt.Errorf("the route has %d hops, and the most is %d", len(r.ports), MaxHops)
	}
	if hop := strings.IndexByte(r.ports, 0); hop >= 0 {
		return fmt.Errorf("hop %d leaves by port 0, which has no cable", hop+1)
	}
	return nil
}

// put writes r, which has been checked, into a request whose data is whole.
func (r Route) put(req *Request) {
	const lidsOffset, pathOffset = 32 - HeaderSize, 128 - HeaderSize
	req.ClassSpecific = uint16(len(r.ports)) // the hop pointer is 0, and the hop count follows it
	// With both DrSLID and DrDLID permissive, no part of the way is routed by LID.
	binary.BigEndian.PutUint16(req.Data[lidsOffset:], uint16(PermissiveLID))
	binary.BigEndian.PutUint16(req.Data[lidsOffset+2:], uint16(PermissiveLID))
	copy(req.Data[pathOffset+1:], r.ports)
}
