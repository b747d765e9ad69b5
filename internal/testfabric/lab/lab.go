package lab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Patience bounds the waits of this package. It is long because the guest is emulated, and the host may be busy.
const Patience = 90 * time.Second

const knobs = "/sys/kernel/debug/vhca"

// Inside reports whether this process runs in the lab's guest.
func Inside() bool {
	_, err := os.Stat("/sys/module/vhca")
	return err == nil && os.Getenv("LAB_NODES") != ""
}

// Require skips the test outside the guest.
func Require(t testing.TB) {
	t.Helper()
	if !Inside() {
		t.Skip("needs a real kernel and OpenSM; run: internal/testfabric/lab/lab test")
	}
}

// Run runs a command and returns its standard output. The test fails if the command does.
func Run(t testing.TB, cmd string, args ...string) string {
	t.Helper()
	out, err := output(cmd, args...)
	must(t, err)
	return out
}

// output takes no context from the test, since clean-ups run commands after that has ended.
func output(name string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return string(out), nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Ctl runs labctl.
func Ctl(t testing.TB, args ...string) {
	t.Helper()
	Run(t, "labctl", args...)
}

// Program returns the path of a program that the suite's file lists: "ibsa" for ./examples/ibsa, "peer" for peer.c.
func Program(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(os.Getenv("LAB_BIN"), name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%s was not built: add a \"program:\" line to this test's suite file", name)
	}
	return path
}

// Await polls cond on the calling goroutine until it holds, for at most Patience.
func Await(t testing.TB, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !cond(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Nodes returns the number of adapters that the guest booted with.
func Nodes() int {
	n, _ := strconv.Atoi(os.Getenv("LAB_NODES"))
	return n
}

// Device returns the name of a node's adapter.
func Device(node int) string { return "vhca" + strconv.Itoa(node) }

// Port returns the name of a node's port.
func Port(node int) string { return Device(node) + ":1" }

// GUID returns the GUID of a node's port.
func GUID(node int) mad.GUID { return mad.GUID(0x0200000000000001 + uint64(node+2)<<8) }

// GID returns the GID of a node's port under the default subnet prefix.
func GID(node int) mad.GID { return mad.MakeGID(0xfe80<<48, GUID(node)) }

// LID returns the present LID of a node's port.
func LID(t testing.TB, node int) mad.LID {
	t.Helper()
	text, err := portFile(node, "lid")
	must(t, err)
	lid, err := strconv.ParseUint(text, 0, 16)
	must(t, err)
	return mad.LID(lid)
}

func portFile(node int, name string) (string, error) {
	b, err := os.ReadFile("/sys/class/infiniband/" + Device(node) + "/ports/1/" + name)
	return strings.TrimSpace(string(b)), err
}

func isActive(node int) bool {
	state, _ := portFile(node, "state")
	return state == "4: ACTIVE"
}

// AwaitActive waits until a node's port is active.
func AwaitActive(t testing.TB, node int) {
	t.Helper()
	Await(t, Port(node)+" to be active", func() bool { return isActive(node) })
}
