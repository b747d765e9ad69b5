package acm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mdlayher/netlink"

	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/nl"
)

const (
	// maxKernelWaits bounds the kernel's lookups that wait for the SA at once.
	maxKernelWaits = 4096
	// kernelQueueSize is the socket's room, in bytes, for a burst of requests. The kernel sends the rest to the SA.
	kernelQueueSize = 4 << 20
	// maxKernelRequest is far above the 160 bytes of the longest request.
	maxKernelRequest = 4096
	// drainFor is how long Close goes on answering the requests that were queued when it left the group.
	drainFor = 50 * time.Millisecond
)

// A kernelLink is a netlink socket that has joined the group. Each Read and Write is one message.
type kernelLink interface {
	stream
	leaveGroup() error
}

type groupSocket struct{ *eagerSocket }

func (s groupSocket) leaveGroup() error { return leaveGroup(s, kernelGroup) }

// A kernelService answers the kernel. One goroutine reads, and answers what is in memory; each other lookup gets its own.
type kernelService struct {
	server *Server
	link   kernelLink
	id     uint32        // the socket's netlink address
	waits  chan struct{} // holds a token for each lookup that waits
	busy   sync.WaitGroup
	// failure is why the reader ended before Close. It is set before stopped is closed.
	failure error
	stopped chan struct{}
}

func startKernelService(s *Server) (*kernelService, error) {
	conn, err := nl.DialRDMA()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := joinKernelGroup(conn); err != nil {
		return nil, err
	}
	socket, err := makeEager(conn)
	if err != nil {
		return nil, err
	}
	return newKernelService(s, groupSocket{socket}, conn.PID()), nil
}

// joinKernelGroup first asks the kernel to set no time-out, which changes nothing, and is refused wherever answers would
// be. Joining is no such test: newer kernels let anyone join, and then wait for the answers that they refuse.
func joinKernelGroup(conn *netlink.Conn) error {
	_, err := nl.Request(conn, kernelSetTimeout, netlink.Acknowledge, nil)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("the kernel takes answers only from a process with CAP_NET_ADMIN, so grant that or run as root: %w", err)
	case errors.Is(err, syscall.EINVAL):
		return fmt.Errorf("%w: the kernel asks only in the host's network namespace, so run there (in Kubernetes, with hostNetwork)",
			errors.ErrUnsupported)
	case err != nil:
		return fmt.Errorf("ask whether the kernel takes answers: %w", err)
	}
	if err := conn.SetReadBuffer(kernelQueueSize); err != nil {
		return err
	}
	return conn.JoinGroup(kernelGroup)
}

func newKernelService(s *Server, link kernelLink, id uint32) *kernelService {
	k := &kernelService{server: s, link: link, id: id, waits: make(chan struct{}, maxKernelWaits), stopped: make(chan struct{})}
	go k.read()
	return k
}

func (k *kernelService) read() {
	defer close(k.stopped)
	buffer := make([]byte, maxKernelRequest)
	for {
		n, err := k.link.Read(buffer)
		switch {
		case err == nil:
			k.handle(buffer[:n])
		case errors.Is(err, syscall.ENOBUFS): // for a request that did not fit, the kernel asks the SA
		case k.server.ctx.Err() != nil:
			return
		default:
			// A listener that does not read would cost each lookup the kernel's time-out.
			k.failure = errors.Join(err, k.link.leaveGroup())
			k.server.log.Error("the kernel's lookups are no longer answered", "error", k.failure)
			return
		}
	}
}

func (k *kernelService) handle(datagram []byte) {
	var m netlink.Message
	if m.UnmarshalBinary(datagram) != nil {
		k.server.malformed.Add(1)
		return
	}
	h := m.Header
	switch {
	case h.PID != 0 || h.Flags&netlink.Request == 0: // ibacm sends its replies to the whole group
	case h.Type == kernelResolve:
		k.resolve(h, m.Data)
	case h.Type == kernelResolveIP: // sent for a route through a gateway, whose far end no table here knows
		k.reply(h, nil)
	}
}

func (k *kernelService) resolve(h netlink.Header, request []byte) {
	lookup, err := parseKernelLookup(request)
	if err != nil {
		k.server.malformed.Add(1)
		k.reply(h, nil)
		return
	}
	p := k.server.findPort(func(p *port) bool {
		device, number := p.place()
		return device == lookup.device && number == lookup.port
	})
	if p == nil {
		k.server.unplaced.Add(1)
		k.reply(h, nil)
		return
	}
	if !isCorrectable(&lookup.query) {
		p.kernel.declined.Add(1)
		k.reply(h, nil)
		return
	}
	path, err := p.resolve(fromMemory, lookup.query)
	if !errors.Is(err, context.Canceled) || !k.wait(h, p, lookup.query) {
		p.kernel.count(false, err)
		k.answer(h, &path, err)
	}
}

// isCorrectable reports whether the asker is surely a connection of rdma_cm, which shows a wrong path by repeating its
// REQ and asks again at its next attempt. IPoIB and datagram users keep their answer, and lose packets silently.
//
// rdma_cm's service IDs are a port space followed by a port number. Only RDMA_PS_TCP is free of datagram users.
func isCorrectable(q *sa.PathQuery) bool {
	const portSpaceTCP = 0x0106
	return q.ServiceID>>16 == portSpaceTCP
}

// wait answers in the background, and reports whether there was room for that.
func (k *kernelService) wait(h netlink.Header, p *port, q sa.PathQuery) bool {
	select {
	case k.waits <- struct{}{}:
	default:
		return false
	}
	k.busy.Go(func() {
		defer func() { <-k.waits }()
		ctx, cancel := context.WithTimeout(k.server.ctx, patience)
		defer cancel()
		path, err := p.resolve(ctx, q)
		p.kernel.count(true, err)
		k.answer(h, &path, err)
	})
	return true
}

func (k *kernelService) answer(h netlink.Header, path *sa.PathRecord, err error) {
	if err != nil {
		path = nil
	}
	k.reply(h, path)
}

// reply ignores errors. If the reply does not arrive, the kernel asks the SA after its time-out.
func (k *kernelService) reply(h netlink.Header, path *sa.PathRecord) {
	if b, err := kernelReply(h, path).MarshalBinary(); err == nil {
		_, _ = k.link.Write(b)
	}
}

func (k *kernelService) warnings() []string {
	select {
	case <-k.stopped:
		if k.failure != nil {
			return []string{"the kernel's lookups are no longer answered, so restart the service: " + k.failure.Error()}
		}
		return nil
	default:
	}
	if table, err := os.ReadFile("/proc/self/net/netlink"); err == nil && hasOtherListener(string(table), k.id) {
		return []string{"ibacm or another program also listens for the kernel's lookups, and the kernel takes the first answer, " +
			"right or wrong; stop it with: systemctl disable --now ibacm.service ibacm.socket"}
	}
	return nil
}

// hasOtherListener reads /proc/net/netlink, whose columns start with the socket, its protocol, its address and its groups.
func hasOtherListener(table string, ours uint32) bool {
	const rdmaProtocol = "20"
	for line := range strings.Lines(table) {
		columns := strings.Fields(line)
		if len(columns) < 4 || columns[1] != rdmaProtocol || columns[2] == strconv.FormatUint(uint64(ours), 10) {
			continue
		}
		if groups, err := strconv.ParseUint(columns[3], 16, 32); err == nil && groups&(1<<(kernelGroup-1)) != 0 {
			return true
		}
	}
	return false
}

// Close follows the end of the Server's context, so that every lookup is answered at once.
func (k *kernelService) Close() error {
	err := errors.Join(k.link.leaveGroup(), k.link.SetReadDeadline(time.Now().Add(drainFor)))
	<-k.stopped
	k.busy.Wait()
	return errors.Join(err, k.link.Close())
}
