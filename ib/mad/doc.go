// Package mad sends and answers InfiniBand management datagrams (MADs).
//
// A [Client] sends requests and waits for their replies:
//
//	c, err := mad.Dial(port, mad.Agent{Class: mad.ClassPerf, ClassVersion: 1}, mad.ClientConfig{})
//	...
//	var reply mad.Reply
//	err = c.Do(ctx, &mad.Request{To: mad.Addr{LID: 4}, Method: mad.MethodGet, Attr: mad.AttrClassPortInfo}, &reply)
//
// The port is a [Port]. Package umad opens a real port, and package ibtest gives a simulated port.
//
// For common requests there are typed clients. A [PerfClient] reads port counters. An [SMPClient] or a [DirectedClient]
// reads NodeInfo, PortInfo and the like. Package sa queries the subnet administrator.
//
// The package also has the types that name things on a fabric: [GID], [GUID], [LID] and [PKey].
//
// # A management class of your own
//
// Choose a vendor class and an OUI, and put them in an [Agent]. On the serving side, list the methods to receive in
// that Agent, and register it with the Port. Give [NewServer] a [PayloadHandler] for each method and attribute, and
// pass the Transport to [Server.Serve]. On the asking side, [Dial] the same class and OUI with no methods. Put the
// attribute in [Request.Payload], and read the answer from [Reply.Payload]. A payload may be longer than one MAD
// where [Class.HasRMPP] is true.
package mad
