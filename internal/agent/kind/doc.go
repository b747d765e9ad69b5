// Package kind knows the three kinds of registration: multicast groups, services and subscriptions. For each it has
// the key that names a record, the rules by which wishes conflict, and the requests that set, read and delete it.
//
// It keeps no state. An [Exchange] sends the requests of one [Task], and all else is plain functions of values.
package kind
