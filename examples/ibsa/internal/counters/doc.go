// Package counters has the command that reads ports' counters.
package counters
