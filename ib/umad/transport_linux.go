package umad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// frameSize is one MAD as it is read and written.
const frameSize = headerSize + mad.Size

// A transport is a umad descriptor with one agent.
type transport struct {
	port  *Port
	name  string
	bound *binding
	class mad.Class
	file  *os.File
	conn  syscall.RawConn

	closed    atomic.Bool
	closeOnce sync.Once

	sendMu sync.Mutex // guards out
	out    exchange
	write  func(fd uintptr)

	recvMu sync.Mutex // guards in, and what follows
	in     exchange
	read   func(fd uintptr) bool
	ctx    context.Context // of the Recv under way
	alarm  alarm
}

// An exchange holds a system call's argument and results, so that the callback that makes it is allocated only once.
type exchange struct {
	frame [frameSize]byte
	buf   []byte // frame, or something longer
	n     int
	errno unix.Errno
}

func newTransport(p *Port, b *binding, class mad.Class, file *os.File) (mad.Transport, error) {
	conn, err := file.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	t := &transport{port: p, name: p.name, bound: b, class: class, file: file, conn: conn}
	t.alarm.ring = func() { _ = file.SetReadDeadline(time.Unix(1, 0)) } // fails only after Close
	t.write = func(fd uintptr) { t.out.n, t.out.errno = transfer(unix.SYS_WRITE, fd, t.out.buf) }
	t.read = func(fd uintptr) bool {
		t.in.n, t.in.errno = transfer(unix.SYS_READ, fd, t.in.buf)
		if t.in.errno != unix.EAGAIN {
			return true
		}
		t.alarm.set(t.ctx)
		return false
	}
	return t, nil
}

// SyscallConn gives the descriptor, for passing to a process that may [Revoke] it.
func (t *transport) SyscallConn() (syscall.RawConn, error) { return t.file.SyscallConn() }

func (t *transport) Send(ctx context.Context, p *mad.Packet) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := t.send(p); err != nil {
		return t.fail("send", err)
	}
	return nil
}

func (t *transport) send(p *mad.Packet) (err error) {
	if err := checkPacket(p, t.class); err != nil {
		return err
	}
	var qpn uint32
	var pkeyIndex uint16
	if !t.class.IsSMP() { // QP0 is outside all partitions
		qpn = cmp.Or(p.Addr.QPN, 1)
		pkeyIndex, err = t.bound.pkeyIndex(p.Addr.PKey)
		if err != nil {
			return err
		}
	}

	t.sendMu.Lock()
	defer t.sendMu.Unlock()
	t.out.buf = frame(&t.out.frame, p.Data, t.class)
	(*header)(t.out.buf).encode(&p.Addr, qpn, pkeyIndex, p.ReplyWithin)
	err = t.conn.Control(t.write)
	t.out.buf = nil
	switch {
	case err != nil || t.out.errno == 0:
		return err
	case t.out.errno == unix.EIO:
		return ErrRevoked // or the device is gone, which fail checks
	case t.out.errno == unix.EINVAL:
		return fmt.Errorf("%w: the TID is still in use, the GID index is empty, or the port needs a GRH", t.out.errno)
	}
	return t.out.errno
}

// frame returns data as the kernel takes it, after room for the header. It uses scratch if that is long enough.
func frame(scratch *[frameSize]byte, data []byte, class mad.Class) []byte {
	if len(data) > mad.Size {
		buf := append(make([]byte, headerSize, headerSize+len(data)), data...)
		buf[headerSize+offRMPPFlags] |= rmppActive
		return buf
	}
	end := headerSize + copy(scratch[headerSize:], data)
	clear(scratch[end:])
	if class.HasRMPP() && scratch[headerSize+offRMPPFlags]&rmppActive != 0 {
		// The length tells the peer how many records there are.
		return scratch[:max(end, headerSize+class.DataOffset())]
	}
	return scratch[:]
}

func (t *transport) Recv(ctx context.Context, p *mad.Packet) error {
	t.recvMu.Lock()
	t.ctx = ctx
	defer func() {
		t.ctx, t.in.buf = nil, nil
		t.alarm.release()
		t.recvMu.Unlock()
	}()
	t.in.buf, p.Data = t.in.frame[:], p.Data[:0]
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := t.conn.Read(t.read)
		h := (*header)(t.in.buf)
		switch {
		case err != nil && errors.Is(err, os.ErrDeadlineExceeded):
			// The alarm may be an earlier context's. It is silenced before ctx is checked, so that none is missed.
			if err := t.file.SetReadDeadline(time.Time{}); err != nil {
				return t.fail("receive", err)
			}
		case err != nil:
			return t.fail("receive", err)
		case t.in.errno == unix.ENOSPC && h.length() > len(t.in.buf):
			// The message stays first in the queue, and only reading all of it gets it out.
			t.in.buf = make([]byte, h.length())
		case t.in.errno != 0:
			return t.fail("receive", t.in.errno)
		case t.in.n < headerSize+mad.HeaderSize:
			return t.fail("receive", fmt.Errorf("%w: read %d bytes", mad.ErrMalformed, t.in.n))
		case t.in.n > headerSize+MaxMessage:
			p.Data = append(p.Data[:0], t.in.buf[headerSize:][:mad.HeaderSize]...) // says whose reply it was
			return t.fail("receive", ErrTooLarge)
		case h.timedOut():
			if !t.class.IsSMP() {
				t.bound.checkPKey(h.pkeyIndex())
			}
		default:
			t.deliver(p, h, t.in.buf[headerSize:t.in.n])
			return nil
		}
	}
}

func (t *transport) deliver(p *mad.Packet, h *header, data []byte) {
	p.Addr, p.ReplyWithin = h.source(), 0
	if !t.class.IsSMP() {
		p.Addr.PKey = t.bound.pkeyAt(h.pkeyIndex())
	}
	if len(t.in.buf) > frameSize && len(data) > cap(p.Data) {
		p.Data = data // made for this message alone
	} else {
		p.Data = append(p.Data[:0], data...)
	}
}

// fail names the deepest cause. The kernel takes a device out of sysfs before it fails its descriptors.
func (t *transport) fail(op string, err error) error {
	err = t.bound.orGone(err)
	if t.closed.Load() {
		err = mad.ErrClosed
	}
	return &mad.OpError{Op: op, Port: t.name, Err: err}
}

func (t *transport) Close() (err error) {
	t.closeOnce.Do(func() {
		t.closed.Store(true)
		// Closing alone would leave the methods taken while another process has a copy of the descriptor.
		controlErr := t.conn.Control(func(fd uintptr) { err = unregister(int(fd)) })
		err = errors.Join(controlErr, err, t.file.Close())
		if err != nil {
			err = &mad.OpError{Op: "close agent", Port: t.name, Err: err}
		}
		t.recvMu.Lock()
		t.alarm.cancel()
		t.recvMu.Unlock()
		t.port.forget(t)
	})
	return err
}
