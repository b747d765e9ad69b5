package umad

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

func (p *Port) register(b *binding, a mad.Agent) (mad.Transport, error) {
	r, err := newRegistration(a)
	if err != nil {
		return nil, err
	}
	path := b.info.DevicePath
	if a.Class.IsSMP() && b.info.smiPath != "" {
		path = b.info.smiPath
	}
	fd, err := openDevice(path)
	if err != nil {
		return nil, err
	}
	// If the binding outlived the open, no other adapter had taken the device's number.
	err = mad.ErrPortGone
	if b.present() {
		err = registerAgent(fd, r)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return newTransport(p, b, a.Class, os.NewFile(uintptr(fd), path))
}

func registerAgent(fd int, r registration) error {
	err := ioctl(fd, ioctlRegister, unsafe.Pointer(&r))
	switch {
	case errors.Is(err, unix.EINVAL):
		// The kernel says no more than that for any refusal. It was the methods if it takes the agent without them.
		r.methods = [2]uint64{}
		if ioctl(fd, ioctlRegister, unsafe.Pointer(&r)) == nil {
			return mad.ErrMethodInUse
		}
		return fmt.Errorf("the kernel refuses class version %d: %w", r.classVersion, err)
	case errors.Is(err, unix.EPROTONOSUPPORT):
		return fmt.Errorf("%w: the device has no QP%d; virtual functions lack QP0, which only subnet management needs", errors.ErrUnsupported, r.qpn)
	case errors.Is(err, unix.ENOMEM) && r.oui != 0:
		return fmt.Errorf("a port takes 8 OUIs in one class and version; use one of those, or another class: %w", err)
	case errors.Is(err, unix.EPIPE):
		return mad.ErrPortGone
	case errors.Is(err, unix.ENOTTY):
		return fmt.Errorf("not a umad device of Linux 3.17 or later: %w", err)
	}
	return err
}
