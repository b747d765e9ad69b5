package cm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/mdlayher/netlink"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/nl"
)

// A KernelTable is the [PortTable] that the kernel keeps. It covers all processes and kernel users such as IPoIB, and
// needs no privilege. QPs that bypass the kernel's verbs, as those of mlx5's DEVX do, are not in it.
type KernelTable struct {
	name   string
	device string
	port   uint32

	mu    sync.Mutex    // guards the rest, and keeps one request on the socket at a time
	link  *netlink.Conn // nil after Close
	index uint32        // of the device; a replug changes it
	ports uint32
}

// OpenKernelTable opens the table of a port, named as [mad.Port] names it: "mlx5_0:1".
func OpenKernelTable(port string) (*KernelTable, error) {
	t, err := openKernelTable(port, nl.DialRDMA)
	if err != nil {
		return nil, &mad.OpError{Op: "open the kernel's QP table", Port: mad.Printable(port), Err: err}
	}
	return t, nil
}

func openKernelTable(port string, dial func() (*netlink.Conn, error)) (*KernelTable, error) {
	device, digits, _ := strings.Cut(port, ":")
	number, err := strconv.ParseUint(digits, 10, 8)
	if err != nil || device == "" || number == 0 {
		return nil, errors.New(`name a device and a port number, such as "mlx5_0:1"`)
	}
	link, err := dial()
	if err != nil {
		return nil, err
	}
	t := &KernelTable{name: port, device: device, port: uint32(number), link: link}
	if err := t.findDevice(); err != nil {
		return nil, errors.Join(err, link.Close())
	}
	return t, nil
}

func (t *KernelTable) findDevice() error {
	devices, err := askDevices(t.link)
	if err != nil {
		return fmt.Errorf("list the devices: %w", err)
	}
	i := slices.IndexFunc(devices, func(d kernelDevice) bool { return d.name == t.device })
	if i < 0 {
		return errors.New("the kernel has no such RDMA device; `rdma dev` lists those that it has")
	}
	t.index, t.ports = devices[i].index, devices[i].ports
	if t.port > t.ports {
		return fmt.Errorf("the device's last port is %d", t.ports)
	}
	return nil
}

// Connected reports whether the local QP is connected to the remote QP. A QP that is reset or in error is not
// connected.
func (t *KernelTable) Connected(ctx context.Context, localQPN, remoteQPN uint32) (bool, error) {
	qp, err := t.lookup(ctx, localQPN)
	if err != nil {
		return false, &mad.OpError{Op: fmt.Sprintf("look up QP %#x", localQPN), Port: t.name, Err: err}
	}
	return qp.connectedTo(remoteQPN), nil
}

// lookup returns the zero kernelQP if there is none. It asks for the one QP, since a dump of all is resumed by
// position, and so skips a live QP when an earlier one is destroyed meanwhile.
func (t *KernelTable) lookup(ctx context.Context, qpn uint32) (kernelQP, error) {
	if err := ctx.Err(); err != nil {
		return kernelQP{}, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.link == nil {
		return kernelQP{}, mad.ErrClosed
	}
	qp, err := askQP(t.link, t.index, t.port, qpn)
	if errors.Is(err, syscall.EINVAL) { // no device has that index now
		if err := t.findDevice(); err != nil {
			return kernelQP{}, err
		}
		qp, err = askQP(t.link, t.index, t.port, qpn)
	}
	// EAGAIN means that the QP is not on the port asked for. It may have migrated, so try each port, ending with ours
	// in case it came back. On none of them, it has not been initialised.
	for i := range t.ports {
		if !errors.Is(err, syscall.EAGAIN) {
			break
		}
		qp, err = askQP(t.link, t.index, (t.port+i)%t.ports+1, qpn)
	}
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.EAGAIN) {
		return kernelQP{}, nil
	}
	return qp, err
}

// Close frees the table's socket. It may be repeated.
func (t *KernelTable) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.link == nil {
		return nil
	}
	link := t.link
	t.link = nil
	return link.Close()
}
