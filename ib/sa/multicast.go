package sa

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// An MCMemberRecord is a multicast group and one port's membership of it.
//
//madgen:record size=52 attr=AttrMCMemberRecord mask
type MCMemberRecord struct {
	MGID                   mad.GID
	PortGID                mad.GID
	QKey                   uint32 `mad:"hex"`
	MLID                   mad.LID
	MTUSelector            Selector `mad:"2"`
	MTU                    MTU      `mad:"6"`
	TClass                 uint8
	PKey                   mad.PKey
	RateSelector           Selector `mad:"2"`
	Rate                   Rate     `mad:"6"`
	PacketLifeTimeSelector Selector `mad:"2"`
	PacketLifeTime         uint8    `mad:"6"`
	SL                     uint8    `mad:"4"`
	FlowLabel              uint32   `mad:"20"`
	HopLimit               uint8
	Scope                  uint8     `mad:"4"`
	JoinState              JoinState `mad:"4"`
	ProxyJoin              bool
}

// A JoinState is a set of ways to belong to a group.
type JoinState uint8

// These are the ways to belong to a group. Only a FullMember or a SendOnlyFullMember can create a group and keep it
// alive. Send-only members receive nothing.
const (
	FullMember JoinState = 1 << iota
	NonMember
	SendOnlyNonMember
	SendOnlyFullMember

	allJoinStates = FullMember | NonMember | SendOnlyNonMember | SendOnlyFullMember
)

var joinStateNames = [...]string{"FullMember", "NonMember", "SendOnlyNonMember", "SendOnlyFullMember"}

// String returns the names of the bits, joined by "|", or "none".
func (s JoinState) String() string {
	if s == 0 {
		return "none"
	}
	var names []string
	for bit, name := range joinStateNames {
		if s&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	if rest := s &^ allJoinStates; rest != 0 {
		names = append(names, fmt.Sprintf("%#x", uint8(rest)))
	}
	return strings.Join(names, "|")
}

// ParseJoinState reads one or more states, joined by "|", "," or "+". Each is a number from 1 to 15 or a name, in
// any case, with or without hyphens and the ending "member": "FullMember", "send-only-full", "0x9".
func ParseJoinState(text string) (JoinState, error) {
	var state JoinState
	for part := range strings.SplitSeq(joinStateSpelling.Replace(strings.ToLower(text)), "|") {
		bits := parseJoinStatePart(strings.TrimSpace(part))
		if bits == 0 {
			return 0, fmt.Errorf("%.64q is not a join state: use %s, or a number from 1 to 15",
				text, strings.Join(joinStateNames[:], ", "))
		}
		state |= bits
	}
	return state, nil
}

var joinStateSpelling = strings.NewReplacer(",", "|", "+", "|")

// parseJoinStatePart returns 0 for what it does not know.
func parseJoinStatePart(part string) JoinState {
	digits, base := part, 10
	if rest, ok := strings.CutPrefix(part, "0x"); ok {
		digits, base = rest, 16
	}
	if n, err := strconv.ParseUint(digits, base, 4); err == nil {
		return JoinState(n)
	}
	part = strings.NewReplacer("-", "", "_", "", " ", "").Replace(part)
	for bit, name := range joinStateNames {
		if strings.EqualFold(part, name) || strings.EqualFold(part+"member", name) {
			return 1 << bit
		}
	}
	return 0
}
