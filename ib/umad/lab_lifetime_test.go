//go:build linux

package umad_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func TestMain(m *testing.M) {
	lab.Roles{"watch": watchRole, "own": ownRole}.Play()
	goleak.VerifyTestMain(m)
}

// watchRole prints a port's first event.
func watchRole(args []string) error {
	p, err := umad.Open(args[0])
	if err != nil {
		return err
	}
	w, err := p.Watch()
	if err != nil {
		return err
	}
	fmt.Println("watching")
	e, err := w.Next(context.Background())
	fmt.Println(e)
	return err
}

// ownRole takes a port's Reports, passes the descriptor to a socket, and then sends or closes when told.
func ownRole(args []string) error {
	p, err := umad.Open(args[0])
	if err != nil {
		return err
	}
	tr, err := p.Register(saListener)
	if err != nil {
		return err
	}
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: args[1]})
	if err != nil {
		return err
	}
	raw, err := tr.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	if err := raw.Control(func(fd uintptr) { _, _, _ = socket.WriteMsgUnix([]byte{0}, unix.UnixRights(int(fd)), nil) }); err != nil {
		return err
	}
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		if in.Text() == "close" {
			fmt.Println("closed:", tr.Close())
			continue
		}
		err := tr.Send(context.Background(), request(saClient, mad.MethodGet, mad.AttrClassPortInfo, mad.Addr{LID: 1}))
		fmt.Printf("sent: ok=%t revoked=%t gone=%t\n", err == nil, errors.Is(err, umad.ErrRevoked), errors.Is(err, mad.ErrPortGone))
	}
	return nil
}

// startOwner returns a process that holds the Reports of node 1, and a copy of its descriptor.
func startOwner(t *testing.T) (*lab.Process, int) {
	t.Helper()
	addr := &net.UnixAddr{Name: filepath.Join(t.TempDir(), "s")}
	listener, err := net.ListenUnix("unix", addr)
	require.NoError(t, err)
	defer listener.Close()
	owner := lab.Start(t, lab.Self(t, "own", lab.Port(1), addr.Name))
	owner.Send("send")
	owner.Expect("sent: ok=true")
	socket, err := listener.AcceptUnix()
	require.NoError(t, err)
	defer socket.Close()
	control := make([]byte, unix.CmsgSpace(4))
	_, _, _, _, err = socket.ReadMsgUnix(make([]byte, 1), control)
	require.NoError(t, err)
	messages, err := unix.ParseSocketControlMessage(control)
	require.NoError(t, err)
	fds, err := unix.ParseUnixRights(&messages[0])
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Close(fds[0])) })
	return owner, fds[0]
}

func TestLabRevokingAFrozenOwnerFreesItsMethodAndFailsItsSends(t *testing.T) {
	p := open(t, 1)
	lab.PauseSM(t) // so that the owner has a request outstanding
	owner, fd := startOwner(t)
	owner.Signal(syscall.SIGSTOP)
	_, err := p.Register(saListener)
	require.ErrorIs(t, err, mad.ErrMethodInUse)

	require.NoError(t, umad.Revoke(fd))
	require.NoError(t, umad.Revoke(fd), "a second member does the same")
	register(t, p, saListener)
	owner.Signal(syscall.SIGCONT)
	owner.Send("send")
	assert.Equal(t, "sent: ok=false revoked=true gone=false", owner.Expect("sent:"))
	owner.Send("close")
	assert.Equal(t, "closed: <nil>", owner.Expect("closed:"))
	_, err = p.Register(saListener)
	assert.ErrorIs(t, err, mad.ErrMethodInUse, "the old owner's Close spares the new agent")
}

func TestLabCloseFreesMethodsDespiteACopyOfTheDescriptor(t *testing.T) {
	p := open(t, 1)
	owner, _ := startOwner(t)
	owner.Send("close")
	owner.Expect("closed: <nil>")
	register(t, p, saListener)
}

func TestLabDeadOwnersMethodStaysTakenUntilItsCopyIsRevoked(t *testing.T) {
	p := open(t, 1)
	owner, fd := startOwner(t)
	owner.Kill()
	_, err := p.Register(saListener)
	require.ErrorIs(t, err, mad.ErrMethodInUse)
	require.NoError(t, umad.Revoke(fd))
	register(t, p, saListener)
}

func TestLabRefusedVersionIsNotCalledAMethodInUse(t *testing.T) {
	a := saListener
	a.ClassVersion = 0xff
	_, err := open(t, 1).Register(a)
	require.ErrorContains(t, err, "class version 255")
	assert.NotErrorIs(t, err, mad.ErrMethodInUse)
}

func TestLabNinthOUIOfAClassIsExplained(t *testing.T) {
	port := open(t, 1)
	a := mad.Agent{Class: 0x4e, ClassVersion: 1, Methods: []mad.Method{mad.MethodGet}}
	for a.OUI = 1; a.OUI <= 8; a.OUI++ {
		_, err := port.Register(a)
		require.NoError(t, err)
	}
	_, err := port.Register(a)
	require.ErrorContains(t, err, "8 OUIs")
}

// waiting starts a Recv and a loop of Next, and returns where their errors arrive.
func waiting(t *testing.T, tr mad.Transport, w mad.Watcher) <-chan error {
	ctx, errs := patient(t), make(chan error, 2)
	go func() { errs <- tr.Recv(ctx, new(mad.Packet)) }()
	go func() {
		var err error
		for err == nil {
			_, err = w.Next(ctx)
		}
		errs <- err
	}()
	return errs
}

func descriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(entries)
}

func TestLabCloseUnblocksReadersAndLeavesNothing(t *testing.T) {
	lab.Require(t)
	before := descriptors(t)
	p := open(t, 1)
	w, err := p.Watch()
	require.NoError(t, err)
	errs := waiting(t, register(t, p, saListener), w)
	exchange(t, register(t, p, saClient), classPortInfo(t, p))
	require.NoError(t, p.Close())
	assert.ErrorIs(t, <-errs, mad.ErrClosed)
	assert.ErrorIs(t, <-errs, mad.ErrClosed)
	assert.Equal(t, before, descriptors(t))
}

func TestLabPortFollowsItsGUIDToAnotherNameAndNumber(t *testing.T) {
	p := open(t, 1)
	oldPath, req := p.DevicePath(), classPortInfo(t, p)
	tr := register(t, p, saListener)
	w, err := p.Watch()
	require.NoError(t, err)
	errs := waiting(t, tr, w)

	plug2, plug1 := lab.Unplug(t, 2), lab.Unplug(t, 1)
	assert.ErrorIs(t, <-errs, mad.ErrPortGone)
	assert.ErrorIs(t, <-errs, mad.ErrPortGone)
	assert.ErrorIs(t, tr.Send(t.Context(), req), mad.ErrPortGone)
	plug2()
	require.Equal(t, oldPath, open(t, 2).DevicePath(), "another adapter has the old number")
	_, err = p.Attr()
	assert.ErrorIs(t, err, mad.ErrPortGone)
	_, err = p.Register(saClient)
	assert.ErrorIs(t, err, mad.ErrPortGone)

	plug1()
	lab.Run(t, "rdma", "dev", "set", lab.Device(1), "name", "ibp1s0")
	assert.Equal(t, lab.GUID(1), attr(t, p).GUID)
	assert.Equal(t, "ibp1s0:1", p.Name())
	assert.NotEqual(t, oldPath, p.DevicePath())
	assert.ErrorIs(t, tr.Send(t.Context(), req), mad.ErrPortGone, "the old Transport stays dead")

	// udev renames a device while it is in use, too.
	tr = register(t, p, saListener)
	lab.Run(t, "rdma", "dev", "set", "ibp1s0", "name", lab.Device(1))
	exchange(t, tr, classPortInfo(t, p))
	assert.Equal(t, lab.Port(1), p.Name())
	w, err = p.Watch()
	require.NoError(t, err)
	lab.Event(t, 1, "sm_change")
	awaitEvent(t, w, mad.EventSMChange)
}

func TestLabUnreadWatcherLetsGoOfADeviceThatWaitsForIt(t *testing.T) {
	lab.Require(t)
	lab.SetKnob(t, 3, "removal_waits", 1)
	w, err := open(t, 3).Watch()
	require.NoError(t, err)
	lab.Unplug(t, 3) // returns only when no verbs context is left
	for err == nil {
		_, err = w.Next(patient(t))
	}
	assert.ErrorIs(t, err, mad.ErrPortGone)
}
