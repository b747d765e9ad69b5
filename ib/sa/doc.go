// Package sa queries the subnet administrator (SA). It has the SA's records, a [Client] that gets and sets them, and a
// [PathCache].
//
// A record is a plain struct. A query matches on the fields that are not zero, so you never build a component mask:
//
//	client, err := sa.Dial(port, sa.Config{}) // or the SA method of an ib.Client
//	...
//	path := sa.PathRecord{SGID: here, DGID: there}
//	err = client.Get(ctx, &path)
//
// To match a field whose value is zero, also pass a pointer to that field. This call asks for a path with SL 0:
//
//	err = client.Get(ctx, &path, &path.SL)
//
// [GetTable] returns all the records that match.
//
// The Client does not remember what it sets. To join groups, register services or subscribe to traps, use package ib,
// which counts holders and restores what the SA forgets.
package sa

//go:generate go run ../../internal/madgen
