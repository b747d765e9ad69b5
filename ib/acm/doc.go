// Package acm answers the path lookups of a host's other programs from path caches, as the daemon ibacm does.
//
// A [Server] has two ways in. The kernel asks over netlink, for rdma_cm. librdmacm and ib_acme ask over Unix sockets.
// Whenever the Server has no answer that it is sure of, it says so, and the kernel asks the SA itself. It always leaves
// IPoIB to the SA, because IPoIB would keep a wrong path for good.
//
//	server, err := acm.Start(ctx, acm.Config{Kernel: true})
//	if err != nil {
//		return err
//	}
//	defer server.Close()
//	feed, err := snoop.FeedPathCache(ctx, client.Paths()) // failed connections correct the cache
//	if err != nil {
//		return err
//	}
//	defer feed.Close()
//	server.Add(client, feed.Err)
//
// The command ibsa agent runs a Server, and [ReadStats] reads its counters from any process. A Server needs Linux.
// See docs/path-service.md.
package acm
