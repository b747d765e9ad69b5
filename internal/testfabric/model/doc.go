// Package model has only tests. They make random calls of package ib amid random faults, and check what the SA holds
// against a model of what is wanted. The flags -model.seeds and -model.from choose the seeds, and -soak runs the same
// calls in real time to look for leaks.
package model
