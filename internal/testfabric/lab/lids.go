package lab

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// MoveLID restarts OpenSM with another LID for a node in its records, and has it tell no other node. It is not undone.
func MoveLID(t testing.TB, node int, lid mad.LID) {
	t.Helper()
	Renumber(t, map[int]mad.LID{node: lid}, SMOptions(t, "no_clients_rereg TRUE")...)
}

// Renumber restarts OpenSM, with these arguments, and with other LIDs for some nodes in its records. It is not undone.
func Renumber(t testing.TB, lids map[int]mad.LID, args ...string) {
	t.Helper()
	const file = "/run/lab/opensm0/guid2lid"
	Ctl(t, "sm", "stop")
	records, err := os.ReadFile(file)
	must(t, err)
	for node, lid := range lids {
		record := regexp.MustCompile(GUID(node).String() + " .*")
		records = record.ReplaceAll(records, fmt.Appendf(nil, "%v %#04x %#04[2]x", GUID(node), uint16(lid)))
	}
	must(t, os.WriteFile(file, records, 0o600))
	Ctl(t, append([]string{"sm", "start", "0"}, args...)...)
	for node, lid := range lids {
		if got := LID(t, node); got != lid {
			t.Fatalf("node %d has LID %v, not %v", node, got, lid)
		}
	}
}
