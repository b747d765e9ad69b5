// Package directory follows the SA's service records for the watchers of one Client. docs/services.md explains it to
// users.
//
// The SA reports no change of a service, so a poller reads the table again and again. A record that is missing from it
// was either deleted or forgotten, and the table cannot say which. The marker can: it is a record of this port with a
// stamp that nothing restores, so an SA that still has the stamp has forgotten nothing since it was written. The roster
// decides from the table and the marker what has become of each provider.
package directory
