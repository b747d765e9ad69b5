// Package mad speaks InfiniBand management datagrams (MADs).
//
// It has the values that name things on a fabric ([GID], [GUID], [LID], [PKey]), the common [Header] and [Status], and
// the [Port] and [Transport] interfaces that a real adapter (package umad) or a simulated one implements. On those, a
// [Client] sends requests and waits for their replies, and a [Server] answers or redirects them.
// [Request.Payload] and a [PayloadHandler] carry the attributes of a class of your own, in one MAD or in many.
//
//	c, err := mad.Dial(port, mad.Agent{Class: mad.ClassPerf, ClassVersion: 1}, mad.ClientConfig{})
//	...
//	var reply mad.Reply
//	err = c.Do(ctx, &mad.Request{To: mad.Addr{LID: 4}, Method: mad.MethodGet, Attr: mad.AttrClassPortInfo}, &reply)
package mad
