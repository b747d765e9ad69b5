// Package pressure has only tests, of package ib under load and against an SA that is slow or ignores requests. One
// caller's work must not delay another's, let a lease run out, or flood the SA.
package pressure
