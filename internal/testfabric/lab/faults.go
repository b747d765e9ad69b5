package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Faults says what goes wrong with a node's packets.
type Faults struct {
	// Class, Method and Attr, unless zero, limit the faults to those MADs. Without Class the SM's own packets suffer too.
	// Set Attr with the Next counts, or the kernel's own SA queries may use them up.
	Class  mad.Class
	Method mad.Method
	Attr   mad.AttrID

	DropTx, DropRx, FailSend             int // percent
	DropTxNext, DropRxNext, FailSendNext int // packets
	DelayRxMillis                        int
}

// SetFaults replaces a node's faults until the test ends. The zero Faults clears them.
func SetFaults(t testing.TB, node int, f Faults) {
	t.Helper()
	t.Cleanup(func() { writeFaults(t, node, Faults{}) })
	writeFaults(t, node, Faults{}) // the old faults must not meet the new filter
	writeFaults(t, node, f)
}

func writeFaults(t testing.TB, node int, f Faults) {
	t.Helper()
	type setting struct {
		name  string
		value int
	}
	filter := []setting{{"class", int(f.Class)}, {"method", int(f.Method)}, {"attr", int(f.Attr)}}
	faults := []setting{
		{"drop_tx", f.DropTx}, {"drop_rx", f.DropRx}, {"fail_send", f.FailSend}, {"delay_rx_ms", f.DelayRxMillis},
		{"drop_tx_next", f.DropTxNext}, {"drop_rx_next", f.DropRxNext}, {"fail_send_next", f.FailSendNext},
	}
	// The filter is in place before any fault starts, and until all have ended.
	first, second := filter, faults
	if f == (Faults{}) {
		first, second = faults, filter
	}
	for _, s := range append(first, second...) {
		SetKnob(t, node, "fault/"+s.name, s.value)
	}
}

// SetKnob writes one of a node's files under /sys/kernel/debug/vhca, and does not undo that.
func SetKnob(t testing.TB, node int, name string, value any) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(knobs, strconv.Itoa(node), name), fmt.Append(nil, value), 0))
}

// Event raises a port event, such as "client_reregister", and changes no state.
func Event(t testing.TB, node int, name string) {
	t.Helper()
	SetKnob(t, node, "event", name)
}

// undoer returns a function that runs undo once. The end of the test calls it too.
func undoer(t testing.TB, undo func()) func() {
	var once sync.Once
	do := func() { once.Do(undo) }
	t.Cleanup(do)
	return do
}

// LinkDown pulls a node's cable. The result, or the end of the test, puts it back and waits until the port is active.
func LinkDown(t testing.TB, node int) (up func()) {
	t.Helper()
	SetKnob(t, node, "link", 0)
	return undoer(t, func() {
		SetKnob(t, node, "link", 1)
		AwaitActive(t, node)
	})
}

// Unplug removes a node's adapter. The result, or the end of the test, puts it back and waits until the port is active.
func Unplug(t testing.TB, node int) (plug func()) {
	t.Helper()
	SetKnob(t, node, "present", 0)
	return undoer(t, func() {
		SetKnob(t, node, "present", 1)
		AwaitActive(t, node)
	})
}

// PauseSM freezes OpenSM on node 0, so that requests time out. The result, or the end of the test, resumes it.
func PauseSM(t testing.TB) (resume func()) {
	t.Helper()
	Ctl(t, "sm", "pause")
	return undoer(t, func() { Ctl(t, "sm", "resume") })
}

// KillSM ends OpenSM on node 0. The result, or the end of the test, starts a new one there and waits for the subnet.
func KillSM(t testing.TB) (start func()) {
	t.Helper()
	Ctl(t, "sm", "kill")
	return undoer(t, func() { Ctl(t, "sm", "start") })
}

// RestartSM replaces OpenSM on node 0 and waits for the subnet. If it gets arguments, the end of the test restarts it
// without them.
func RestartSM(t testing.TB, args ...string) {
	t.Helper()
	if len(args) > 0 {
		t.Cleanup(func() { Ctl(t, "sm", "restart") })
	}
	Ctl(t, append([]string{"sm", "restart", "0"}, args...)...)
}

// SMOptions returns the arguments that give OpenSM the lab's settings and these, such as "no_clients_rereg TRUE".
func SMOptions(t testing.TB, lines ...string) []string {
	t.Helper()
	conf, err := os.ReadFile(filepath.Join(os.Getenv("LAB_DIR"), "guest", "opensm.conf"))
	must(t, err)
	for _, line := range lines {
		conf = append(conf, line+"\n"...)
	}
	path := filepath.Join(t.TempDir(), "opensm.conf")
	must(t, os.WriteFile(path, conf, 0o600))
	return []string{"-F", path}
}

// SuppressSMChange makes all adapters omit the SM_CHANGE event, as Mellanox's do, until the test ends.
func SuppressSMChange(t testing.TB) {
	t.Helper()
	const param = "/sys/module/vhca/parameters/sm_change_event"
	must(t, os.WriteFile(param, []byte("0"), 0))
	t.Cleanup(func() { must(t, os.WriteFile(param, []byte("1"), 0)) })
}

// VirtualFunction makes a node's port offer no QP0 and demand a GRH on every packet, until the test ends. Open the port
// afterwards. The SM cannot reach the node meanwhile, so cause no sweep.
func VirtualFunction(t testing.TB, node int) {
	t.Helper()
	switchOn(t, node, "virtual_function")
}

// HardenedSA loses, until the test ends, the requests of a node that an SA with NVIDIA's enhanced trust model ignores.
// Those with an SA key pass. SetFaults leaves this alone.
func HardenedSA(t testing.TB, node int) {
	t.Helper()
	switchOn(t, node, "fault/hardened_sa")
}

// MLX4Proxy loses a node's Gets of MCMemberRecord until the test ends, as a ConnectX-3 with SR-IOV does. SetFaults
// leaves this alone.
func MLX4Proxy(t testing.TB, node int) {
	t.Helper()
	switchOn(t, node, "fault/mlx4_proxy")
}

// ManageNVLink makes a node's adapter look like one that manages NVLink switches, until the test ends. The result
// tells how many reads of its error counters the adapter has refused since.
func ManageNVLink(t testing.TB, node int) (refusals func() int) {
	t.Helper()
	SetKnob(t, node, "refused_counters", 0)
	switchOn(t, node, "manages_nvlink")
	return func() (n int) {
		text, err := os.ReadFile(filepath.Join(knobs, strconv.Itoa(node), "refused_counters"))
		must(t, err)
		_, err = fmt.Sscan(string(text), &n)
		must(t, err)
		return n
	}
}

func switchOn(t testing.TB, node int, knob string) {
	t.Helper()
	SetKnob(t, node, knob, 1)
	t.Cleanup(func() { SetKnob(t, node, knob, 0) })
}
