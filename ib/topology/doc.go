// Package topology gives a subnet as a graph of nodes, ports and cables.
//
//	g, err := topology.Discover(ctx, port, topology.Config{})
//	if err != nil {
//		return err // with ErrProblems, g has all that could be found
//	}
//	for _, c := range g.Cables {
//		fmt.Println(c.A, c.B, c.Link)
//	}
//
// [Discover] reads the graph from the SA, or from the nodes themselves. [Read] and [Graph.Write] load and save it as
// the text of ibnetdiscover. [Graph.Rename] applies a node-name-map.
//
// [Compare] says what differs between two graphs, and [Watch] reports changes as they happen. [Trace] follows the route
// from one node to another. Nothing in this package changes the configuration of a switch or an adapter.
package topology
