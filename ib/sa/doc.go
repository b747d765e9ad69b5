// Package sa speaks to the subnet administrator: its records, a stateless client, and a cache of paths.
//
// A record is a plain struct. The fields that are not zero select what a query matches, so nobody builds a component
// mask by hand:
//
//	path := sa.PathRecord{SGID: here, DGID: there}
//	err := client.Get(ctx, &path)
//
// A zero that is meant is said by pointing at its field: client.Get(ctx, &path, &path.SL).
//
// The client remembers nothing that it sets. To join groups, register services or subscribe to traps, use package
// ib, which counts holders and restores what the SA forgets.
package sa

//go:generate go run ../../internal/madgen
