package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// SlowSM replaces OpenSM on node 0 with one that serves only so many Sets and Deletes a second, and waits for the subnet.
// Its queries stay quick. The result counts the Sets and Deletes that it has served. The suite must list the program
// slowsets.c, built with -shared -fPIC.
func SlowSM(t testing.TB, writesPerSecond int) (served func() int) {
	t.Helper()
	log := filepath.Join(t.TempDir(), "writes")
	t.Cleanup(func() { Ctl(t, "sm", "restart") })
	Run(t, "env", "LD_PRELOAD="+Program(t, "slowsets"), fmt.Sprint("SET_MS=", 1000/writesPerSecond), "SET_LOG="+log,
		"labctl", "sm", "restart")
	return func() int {
		t.Helper()
		info, err := os.Stat(log)
		must(t, err)
		return int(info.Size())
	}
}
