// Package diagnose has the commands that examine this host: ports, doctor and selftest.
package diagnose
