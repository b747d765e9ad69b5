package umad

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// ErrNoPort means that no port matches the name, or that the host has no port that this process can use.
var ErrNoPort = errors.New("no usable InfiniBand port")

// problem says why p cannot be opened. readErr is what reading its state gave.
func problem(p *PortInfo, readErr error) error {
	switch {
	case p.LinkLayer == linkOmniPath:
		return fmt.Errorf("it is Omni-Path, whose management packets and subnet administrator are not InfiniBand's (%w); "+
			"use that fabric's own tools, such as opasaquery, or choose an InfiniBand port", errors.ErrUnsupported)
	case p.LinkLayer != linkInfiniBand:
		return fmt.Errorf("its link layer is %s, which has no subnet administrator; choose an InfiniBand port", mad.Printable(p.LinkLayer))
	case readErr != nil:
		return fmt.Errorf("its state cannot be read: %w", readErr)
	case p.GUID == 0:
		return errors.New("it has no GUID; a virtual function gets one from its host (ip link set DEV vf N port_guid GUID)")
	case p.DevicePath == "":
		return errors.New("it has no umad device; load the kernel module (modprobe ib_umad)")
	}
	f, err := os.OpenFile(p.DevicePath, os.O_RDWR, 0)
	if err != nil {
		return explainOpen(err)
	}
	return f.Close()
}

// explainOpen adds the remedy to an error from opening a device.
func explainOpen(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; run as root, or grant this user read and write access with a udev rule (a container must also be allowed the device)", err)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w; in a container, pass the device in (docker run --device)", err)
	}
	return err
}

// choose returns the best port that name allows.
func choose(ports []PortInfo, name string) (PortInfo, error) {
	if len(ports) == 0 {
		return PortInfo{}, fmt.Errorf("%w: this host shows no RDMA adapter; load its driver, such as mlx5_ib, and ib_umad", ErrNoPort)
	}
	name = strings.TrimSpace(name)
	candidates := named(ports, name)
	switch {
	case len(candidates) > 0:
		return best(candidates)
	case name == "":
		return PortInfo{}, fmt.Errorf("%w: this host's ports only manage its NVLink switches; to use one anyway, name it: %s",
			ErrNoPort, listNames(ports))
	}
	return PortInfo{}, fmt.Errorf("%w: none has the name or GUID %q; this host has %s", ErrNoPort, name, listNames(ports))
}

// best returns the candidate that can be opened and is closest to active.
func best(candidates []PortInfo) (PortInfo, error) {
	usable := filter(candidates, func(p *PortInfo) bool { return p.Problem == nil })
	if len(usable) == 0 {
		return PortInfo{}, whyNone(candidates)
	}
	// MaxFunc takes the first of equals.
	return slices.MaxFunc(usable, func(a, b PortInfo) int { return int(a.State) - int(b.State) }), nil
}

// named returns the ports that name can mean. A name wins over a GUID that is spelt the same.
func named(ports []PortInfo, name string) []PortInfo {
	if name == "" {
		return filter(ports, func(p *PortInfo) bool { return !p.ManagesNVLink })
	}
	guid, _ := mad.ParseGUID(name)
	for _, matches := range []func(*PortInfo) bool{
		func(p *PortInfo) bool { return name == p.Name() || name == p.Device },
		func(p *PortInfo) bool { return name == fmt.Sprintf("%s/%d", p.Device, p.Number) }, // as rdma(8) prints it
		func(p *PortInfo) bool { return guid != 0 && guid == p.GUID },
		func(p *PortInfo) bool { return guid != 0 && guid == p.NodeGUID },
	} {
		if found := filter(ports, matches); len(found) > 0 {
			return found
		}
	}
	return nil
}

func filter(ports []PortInfo, keep func(*PortInfo) bool) []PortInfo {
	var kept []PortInfo
	for i := range ports {
		if keep(&ports[i]) {
			kept = append(kept, ports[i])
		}
	}
	return kept
}

// maxListed keeps an error readable on a host with hundreds of devices.
const maxListed = 4

func listNames(ports []PortInfo) string {
	var names []string
	for _, p := range ports[:min(len(ports), maxListed)] {
		names = append(names, mad.Printable(p.Name()))
	}
	return strings.Join(names, ", ") + andMore(ports)
}

// whyNone gives the ports' problems, InfiniBand's first since those can be mended.
func whyNone(ports []PortInfo) error {
	ports = append(
		filter(ports, func(p *PortInfo) bool { return p.LinkLayer == linkInfiniBand }),
		filter(ports, func(p *PortInfo) bool { return p.LinkLayer != linkInfiniBand })...)
	err, separator := ErrNoPort, ": "
	for _, p := range ports[:min(len(ports), maxListed)] {
		err = fmt.Errorf("%w%s%s: %w", err, separator, mad.Printable(p.Name()), p.Problem)
		separator = ". "
	}
	return fmt.Errorf("%w%s", err, andMore(ports))
}

func andMore(ports []PortInfo) string {
	if len(ports) <= maxListed {
		return ""
	}
	return fmt.Sprintf(" (and %d more)", len(ports)-maxListed)
}
