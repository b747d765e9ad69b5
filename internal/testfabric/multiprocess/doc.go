// Package multiprocess has only lab tests: real processes share one port through package ib, and are killed, stopped
// and confined. saquery says what the SA holds, and package snoop what was sent to it. docs/internals/lab.md has the commands for
// the strict time bounds and the long chaos run.
package multiprocess
