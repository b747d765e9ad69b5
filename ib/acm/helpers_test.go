package acm

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const near, far = 1, 2

// A world is a Server for node near of a simulated subnet, in a synctest bubble. It has no real socket.
type world struct {
	*testfabric.Fabric
	t       *testing.T
	server  *Server
	client  *ib.Client
	kernel  *fakeKernel
	network *fakeNetwork
	hosts   string
}

func openClient(t *testing.T, f *testfabric.Fabric, node int) *ib.Client {
	p, err := host.Start(t.Context(), f.Port(node), new(rundir.Memory).Process())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p.Client
}

func simulate(t *testing.T, story func(t *testing.T, w *world)) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		w := &world{Fabric: testfabric.New(testfabric.Config{}), t: t, server: newServer(nil), hosts: filepath.Join(dir, "hosts")}
		t.Cleanup(func() { require.NoError(t, w.Close()) })
		w.client, w.kernel = openClient(t, w.Fabric, near), newFakeKernel()
		w.network = &fakeNetwork{own: w.GID(near), neighbours: map[netip.Addr]mad.GID{farIP: w.GID(far)}}
		require.NoError(t, os.WriteFile(w.hosts, []byte("near "+w.GID(near).String()+"\nfar "+w.GID(far).String()), 0o600))
		w.server.kernel = newKernelService(w.server, w.kernel, 1)
		w.server.socket = newSocketService(w.server, &Config{SocketDir: dir, HostsFile: w.hosts})
		w.server.Add(w.client, func() error { return nil })
		t.Cleanup(func() { require.NoError(t, w.server.Close()) })
		story(t, w)
	})
}

func (w *world) pathQueries() int { return w.Count(mad.MethodGet, sa.AttrPathRecord) }

func (w *world) counts() PortStats { return w.server.served()[0].stats() }

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

var nearIP, farIP = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")

// A fakeNetwork has an IPoIB interface on 192.0.2.0/24, and perhaps more. It finds a neighbour 5 ms after it is told to.
type fakeNetwork struct {
	own        mad.GID
	neighbours map[netip.Addr]mad.GID
	more       []ipoibInterface
	solicited  time.Time
	opens      int
}

func (n *fakeNetwork) id() uint64            { return 1 }
func (n *fakeNetwork) open() (tables, error) { n.opens++; return n, nil }
func (n *fakeNetwork) Close() error          { return nil }

func (n *fakeNetwork) interfaces() ([]ipoibInterface, error) {
	return append([]ipoibInterface{{index: 7, gid: n.own, pkey: mad.DefaultPKey, addresses: []netip.Addr{nearIP}}}, n.more...), nil
}

func (n *fakeNetwork) route(_, destination netip.Addr, _ uint32) (netip.Addr, uint32, error) {
	if !netip.PrefixFrom(nearIP, 24).Contains(destination) {
		return netip.Addr{}, 0, errors.New("no route")
	}
	return nearIP, 7, nil
}

func (n *fakeNetwork) neighbour(_ uint32, ip netip.Addr) (mad.GID, error) {
	if gid, ok := n.neighbours[ip]; ok && !n.solicited.IsZero() && time.Since(n.solicited) >= 5*time.Millisecond {
		return gid, nil
	}
	return mad.GID{}, errNoNeighbour
}

func (n *fakeNetwork) solicit(uint32, netip.Addr) error {
	n.solicited = time.Now()
	return nil
}

// A caller is a client's end of a connection.
type caller struct {
	net.Conn
	t testing.TB
}

func (w *world) dialAs(who peer, isLibrary bool) caller {
	ours, theirs := net.Pipe()
	w.server.socket.admit(theirs, who, isLibrary, func() (network, error) { return w.network, nil })
	w.t.Cleanup(func() { _ = ours.Close() })
	return caller{ours, w.t}
}

func (w *world) dial(isLibrary bool) caller { return w.dialAs(peer{uid: 1000, pid: 1}, isLibrary) }

func frame(operation byte, entries ...[]byte) []byte {
	b := []byte{socketVersion, operation, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8}
	for _, entry := range entries {
		b = append(b, entry...)
	}
	return finishReply(b)
}

func pathEntry(flags uint32, path sa.PathRecord) []byte {
	b, value := appendEntry(nil, flags, entryPath)
	_ = path.Encode(value)
	return b
}

func nameEntry(flags uint32, name string) []byte {
	b, value := appendEntry(nil, flags, entryName)
	copy(value, name)
	return b
}

// exchange reads only once, as librdmacm does.
func (c caller) exchange(request []byte) []byte {
	c.t.Helper()
	_, err := c.Write(request)
	require.NoError(c.t, err)
	reply := make([]byte, maxFrameSize)
	n, err := c.Read(reply)
	require.NoError(c.t, err)
	size, _ := (*header)(reply).frameSize()
	require.Equal(c.t, size, n)
	return reply[:n]
}

func (c caller) resolve(entries ...[]byte) (path sa.PathRecord, rest []byte, _ status) {
	c.t.Helper()
	request := frame(opResolve, entries...)
	reply := c.exchange(request)
	require.Equal(c.t, request[8:headerSize], reply[8:headerSize])
	require.EqualValues(c.t, opResolve|opReply, reply[1])
	if reply[2] != 0 {
		require.Len(c.t, reply, headerSize)
		return path, nil, status(reply[2])
	}
	require.EqualValues(c.t, 0x2b, binary.NativeEndian.Uint32(reply[headerSize:]))
	require.NoError(c.t, path.Decode(reply[headerSize+8:]))
	return path, reply[headerSize+entrySize:], 0
}

func (c caller) status(entries ...[]byte) status {
	c.t.Helper()
	_, _, s := c.resolve(entries...)
	return s
}
