// Package ibtest is a simulated InfiniBand subnet for tests, with real ib Clients on it. It needs no hardware, root or
// files, and works on any OS.
//
//	fabric := ibtest.New(t, ibtest.Config{})
//	client := fabric.Client(t, 1)
//	_, err := client.Join(t.Context(), ib.Group{MGID: mgid, Create: &ib.GroupParams{}})
//	require.NoError(t, err)
//	require.Len(t, fabric.Members(mgid), 1)
//
// A node is one port of an adapter. Nodes are numbered from 0, and the SM starts on node 0. The SM and SA imitate
// OpenSM, quirks included. The fabric carries management datagrams, and the multicast traffic of package verbs and of
// [MulticastQP].
//
// If you make the Fabric inside a testing/synctest bubble, time-outs, leases and recoveries take no real time.
//
// Some methods return no error. Given a bad argument, such as a node that does not exist, they do nothing and return
// zero. The mistake then fails the test that was given to [New]. For a fabric from [NewFabric], [Fabric.Close] returns
// it.
//
// [Ibsim] puts clients on the ibsim simulator instead, where the SM is the real OpenSM.
package ibtest
