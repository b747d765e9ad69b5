package lab

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A Record is one record as saquery prints it, by saquery's names for the fields.
type Record map[string]string

// Uint returns a numeric field.
func (r Record) Uint(t testing.TB, field string) uint64 {
	t.Helper()
	n, err := strconv.ParseUint(r[field], 0, 64)
	if err != nil {
		t.Fatalf("saquery's field %s in %v: %v", field, r, err)
	}
	return n
}

// GID returns a field that holds a GID.
func (r Record) GID(t testing.TB, field string) mad.GID {
	t.Helper()
	a, err := netip.ParseAddr(r[field])
	if err != nil {
		t.Fatalf("saquery's field %s in %v: %v", field, r, err)
	}
	return a.As16()
}

// SAQuery runs saquery with the SM's key, which reveals members and subscribers. It asks from the first active port,
// so keep faults off node 0. The test fails if the SA does not answer.
func SAQuery(t testing.TB, args ...string) []Record {
	t.Helper()
	return untrustedQuery(t, append([]string{"--smkey", "1"}, args...)...)
}

func untrustedQuery(t testing.TB, args ...string) []Record {
	t.Helper()
	node := 0
	for node < Nodes()-1 && !isActive(node) {
		node++
	}
	return parseRecords(Run(t, "saquery", append([]string{"-C", Device(node), "-t", "10000"}, args...)...))
}

// parseRecords reads saquery's output: a heading at the margin, then indented lines of name, dots and value.
func parseRecords(text string) []Record {
	var records []Record
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		if !strings.HasPrefix(line, "\t") && strings.HasSuffix(line, "dump:") {
			records = append(records, Record{})
		} else if name, value, ok := strings.Cut(line, ".."); ok && len(records) > 0 {
			records[len(records)-1][strings.TrimSpace(name)] = strings.TrimLeft(value, ".")
		}
	}
	return records
}

// A Membership is one port's place in a multicast group.
type Membership struct {
	MGID, PortGID mad.GID
	MLID          mad.LID
	QKey          uint32
	JoinState     uint8
	Record        Record
}

func memberships(t testing.TB, args ...string) []Membership {
	t.Helper()
	var all []Membership
	for _, r := range SAQuery(t, append([]string{"MCMR"}, args...)...) {
		all = append(all, Membership{
			MGID: r.GID(t, "MGID"), PortGID: r.GID(t, "PortGid"), MLID: mad.LID(r.Uint(t, "mlid")),
			QKey: uint32(r.Uint(t, "qkey")), JoinState: uint8(r.Uint(t, "JoinState")), Record: r,
		})
	}
	return all
}

// Members returns the members of a group.
func Members(t testing.TB, mgid mad.GID) []Membership {
	t.Helper()
	return memberships(t, "--mgid", mgid.String())
}

// Memberships returns the groups that a node is in.
func Memberships(t testing.TB, node int) []Membership {
	t.Helper()
	return slices.DeleteFunc(memberships(t), func(m Membership) bool { return m.PortGID.GUID() != GUID(node) })
}

// JoinState returns the bits with which a node is in a group, or 0.
func JoinState(t testing.TB, node int, mgid mad.GID) uint8 {
	t.Helper()
	for _, m := range Members(t, mgid) {
		if m.PortGID.GUID() == GUID(node) {
			return m.JoinState
		}
	}
	return 0
}

// Groups returns the MGID of every group, with members or not. OpenSM makes IPoIB's broadcast group by itself.
func Groups(t testing.TB) []mad.GID {
	t.Helper()
	var mgids []mad.GID
	// With the key OpenSM lists members, and so omits a group that has none.
	for _, r := range untrustedQuery(t, "MCMR") {
		if mgid := r.GID(t, "MGID"); !slices.Contains(mgids, mgid) {
			mgids = append(mgids, mgid)
		}
	}
	return mgids
}

// A Service is a ServiceRecord.
type Service struct {
	ID     uint64
	Name   string
	Lease  uint32
	Record Record
}

// Services returns the services that have a node's GID.
func Services(t testing.TB, node int) []Service {
	t.Helper()
	var services []Service
	for _, r := range SAQuery(t, "SR") {
		if r.GID(t, "ServiceGID").GUID() == GUID(node) {
			services = append(services, Service{r.Uint(t, "ServiceID"), r["ServiceName"], uint32(r.Uint(t, "ServiceLease")), r})
		}
	}
	return services
}

// Subscriptions returns the trap number of each of a node's subscriptions, sorted. 0xffff stands for all traps.
func Subscriptions(t testing.TB, node int) []uint16 {
	t.Helper()
	var traps []uint16
	for _, r := range SAQuery(t, "IIR") {
		if r.GID(t, "SubscriberGID").GUID() != GUID(node) {
			continue
		}
		field := "trap_num"
		if r.Uint(t, "is_generic") == 0 {
			field = "dev_id"
		}
		traps = append(traps, uint16(r.Uint(t, field)))
	}
	slices.Sort(traps)
	return traps
}
