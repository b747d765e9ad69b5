// Package manual has only tests, which keep the README and docs/ true to the code.
package manual
