// Package ib joins InfiniBand multicast groups, registers services and subscribes to traps. It keeps those
// registrations at the subnet administrator (SA) for as long as a program holds them.
//
//	m, err := ib.Join(ctx, ib.Group{MGID: mgid, Create: &ib.GroupParams{QKey: 0x1234}})
//	if err != nil {
//		return err
//	}
//	defer m.Close()
//	return m.Follow(ctx, qp) // keeps your queue pair attached; package verbs can supply one
//
// The package's functions use a default [Client] on the first active port. Call [Open] to choose a port or set options.
// Package ibtest gives clients on a simulated subnet.
//
// # Handles
//
// [Join], [RegisterService] and [RegisterInform] each return a handle. Closing the handle releases the registration. A
// context limits only the wait for a registration, and never how long it is held. A release always takes effect, even
// with a context that has ended, and may be repeated.
//
// The SA forgets every registration when the subnet manager (SM) restarts. This package notices, and registers
// everything again. A handle's State and Updates methods tell of the loss and of the recovery.
//
// # Sharing a port
//
// The SA tracks ports and not programs, so one program's leave would cut off every other program on the port. This
// package therefore counts the holders of each registration, across all processes of the host. It registers for the
// first holder, and deletes after the last holder has released or died.
//
// The counting is done by the port's agent, which runs inside one of the processes that have the port open. That
// process is the owner. When the owner exits, another process takes the agent over, so no daemon is needed. The
// processes find each other through the run directory, [DefaultRunDir].
//
// # Errors
//
// Errors are of type [*OpError]. Test for a cause, such as [ErrNoGroup], with errors.Is or errors.As.
package ib
