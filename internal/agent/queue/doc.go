// Package queue decides whose job runs next, and how fast a port writes to the SA. It knows nothing of what the jobs
// are. It has no clock and no lock, and is given the time and its random numbers.
package queue
