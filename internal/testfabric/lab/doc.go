// Package lab is what tests use inside the lab: a QEMU guest with Debian's stock kernel, virtual adapters and real
// OpenSM. A lab test is named TestLab..., starts with [Require], and is listed by a file in suites/.
//
// The tests of a suite share one boot and run in turn, so each leaves the subnet as it found it. The helpers that
// inject faults undo them when the test ends. See docs/internals/lab.md.
package lab
