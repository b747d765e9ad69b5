package umad

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A host is where the kernel's files are: /sys/class and /dev/infiniband, or a test's imitation.
type host struct{ class, dev string }

var thisHost = host{"/sys/class", "/dev/infiniband"}

// PortInfo describes a local port. A field is zero if sysfs does not give its value.
type PortInfo struct {
	// Device is the adapter's name, such as "mlx5_0".
	Device string
	// Number counts from 1 on an adapter. A switch has only port 0.
	Number int
	// LinkLayer is "InfiniBand", "Omni-Path", or "Ethernet" for RoCE and iWARP.
	LinkLayer string
	// PhysState is the kernel's word for the physical state, such as "LinkUp" or "Polling".
	PhysState string
	// Rate is the kernel's text, such as "200 Gb/sec (4X HDR)".
	Rate     string
	Firmware string
	NodeGUID mad.GUID
	// Driver is the adapter's kernel driver, such as "mlx5_core".
	Driver string
	// VirtualFunction is set if the adapter is an SR-IOV virtual function.
	VirtualFunction bool
	// ManagesNVLink is set for a port that leads only to the host's own NVLink switches, as on an HGX B200.
	// [Open] takes such a port only by name. Leave it out of any list of the ports that reach the cluster.
	ManagesNVLink bool

	GUID      mad.GUID
	GIDPrefix uint64
	State     mad.PortState
	LID       mad.LID
	LMC       uint8
	SMLID     mad.LID
	SMSL      uint8

	// DevicePath is the port's umad device. The number in its name is unrelated to the number in Device.
	DevicePath string
	// EventsPath is the adapter's uverbs device, which gives port events.
	EventsPath string
	// Problem is nil if this process can open the port, even if the port is down. Otherwise it says why not, and what
	// to do.
	Problem error
	// Caveat, unless empty, describes a known limit of this kind of adapter. The port can still be opened.
	Caveat string
	// PartOf is set if this entry is only the QP0 of another port, or of one of that port's planes. It names the port
	// to open instead.
	PartOf string

	smDisabled bool   // the port has no QP0 of its own
	smiPath    string // the umad device with this port's QP0, if that is another one
}

// Name returns the name that [Open] takes, such as "mlx5_0:1".
func (p PortInfo) Name() string { return portName(p.Device, p.Number) }

func portName(device string, number int) string { return device + ":" + strconv.Itoa(number) }

// Ports lists every RDMA port of the host, including those that cannot be opened. The order is numeric, with mlx5_2
// before mlx5_10. A host with no adapter has an empty list.
func Ports() ([]PortInfo, error) {
	if errPlatform != nil {
		return nil, &mad.OpError{Op: "list ports", Err: errPlatform}
	}
	ports, err := thisHost.ports()
	if err != nil {
		return nil, &mad.OpError{Op: "list ports", Err: err}
	}
	return ports, nil
}

func (h host) ports() ([]PortInfo, error) {
	devices, err := os.ReadDir(filepath.Join(h.class, "infiniband"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	umads, uverbs := h.umadDevices(), h.uverbsDevices()
	var ports []PortInfo
	for _, device := range devices {
		// A device that vanishes or is unreadable must not hide the others.
		numbers, _ := os.ReadDir(filepath.Join(h.deviceDir(device.Name()), "ports"))
		for _, entry := range numbers {
			number, err := strconv.ParseUint(entry.Name(), 10, 8)
			if err != nil {
				continue
			}
			p, err := h.readPort(device.Name(), int(number))
			if _, statErr := os.Stat(h.portDir(p.Device, p.Number)); statErr != nil {
				continue
			}
			p.DevicePath, p.EventsPath = umads[p.Name()], uverbs[p.Device]
			p.Problem = problem(&p, err)
			ports = append(ports, p)
		}
	}
	slices.SortFunc(ports, func(a, b PortInfo) int {
		return cmp.Or(compareNames(a.Device, b.Device), cmp.Compare(a.Number, b.Number))
	})
	pairSplitDevices(ports)
	return ports, nil
}

func (h host) deviceDir(device string) string { return filepath.Join(h.class, "infiniband", device) }

func (h host) portDir(device string, number int) string {
	return filepath.Join(h.deviceDir(device), "ports", strconv.Itoa(number))
}

// umadDevices maps port names to device paths.
func (h host) umadDevices() map[string]string {
	return h.charDevices("infiniband_mad", "umad", func(dir string) string {
		return readText(dir, "ibdev") + ":" + readText(dir, "port")
	})
}

// uverbsDevices maps adapter names to device paths.
func (h host) uverbsDevices() map[string]string {
	return h.charDevices("infiniband_verbs", "uverbs", func(dir string) string { return readText(dir, "ibdev") })
}

func (h host) charDevices(class, prefix string, owner func(dir string) string) map[string]string {
	paths := map[string]string{}
	entries, _ := os.ReadDir(filepath.Join(h.class, class)) // missing until the module is loaded
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), prefix) {
			paths[owner(filepath.Join(h.class, class, e.Name()))] = filepath.Join(h.dev, e.Name())
		}
	}
	return paths
}

// readPort fills in what it can. Its error is about the files that a port cannot work without.
func (h host) readPort(device string, number int) (PortInfo, error) {
	dir := h.portDir(device, number)
	p := PortInfo{
		Device: device, Number: number,
		LinkLayer: cmp.Or(readText(dir, "link_layer"), linkInfiniBand),
		Rate:      readText(dir, "rate"),
		Firmware:  readText(h.deviceDir(device), "fw_ver"),
	}
	p.PhysState = physState(readText(dir, "phys_state"))
	p.NodeGUID, _ = mad.ParseGUID(readText(h.deviceDir(device), "node_guid"))
	const isSMDisabled = 1 << 10
	capabilities, _ := parseNumber([]byte(readText(dir, "cap_mask")), 32)
	p.smDisabled = capabilities&isSMDisabled != 0

	var a mad.PortAttr
	var firstErr error
	for _, file := range attrFiles {
		text, err := os.ReadFile(filepath.Join(dir, file))
		if err == nil {
			err = parseAttr(&a, file, text)
		}
		firstErr = cmp.Or(firstErr, err)
	}
	p.State, p.LID, p.LMC, p.SMLID, p.SMSL = a.State, a.LID, a.LMC, a.SMLID, a.SMSL
	if p.LinkLayer == linkInfiniBand { // elsewhere GID 0 is an IP address
		p.GUID, p.GIDPrefix = a.GUID, a.GIDPrefix
	}
	h.readAdapter(&p)
	p.ManagesNVLink = h.managesNVLink(&p)
	return p, firstErr
}

// physState makes "5: LinkUp\n" into "LinkUp".
func physState(text string) string {
	_, word, _ := strings.Cut(strings.TrimSpace(text), ": ")
	return word
}

const linkInfiniBand = "InfiniBand"

// attrFiles are the files of a port's folder that make up a [mad.PortAttr].
var attrFiles = [...]string{"gids/0", "state", "lid", "lid_mask_count", "sm_lid", "sm_sl"}

// parseAttr sets the fields of a that come from one of attrFiles.
func parseAttr(a *mad.PortAttr, file string, text []byte) (err error) {
	var n uint64
	switch file {
	case "gids/0":
		var addr netip.Addr
		addr, err = netip.ParseAddr(string(bytes.TrimSpace(text)))
		if err == nil {
			gid := mad.GID(addr.As16())
			a.GIDPrefix, a.GUID = gid.Prefix(), gid.GUID()
		}
	case "state":
		const activeDefer = 5 // an active port that is riding out a link error
		n, err = parseNumber(text, 3)
		if n == activeDefer {
			n = uint64(mad.PortActive)
		}
		a.State = mad.PortState(n)
	case "lid":
		n, err = parseNumber(text, 16)
		a.LID = mad.LID(n)
	case "lid_mask_count":
		n, err = parseNumber(text, 3)
		a.LMC = uint8(n)
	case "sm_lid":
		n, err = parseNumber(text, 16)
		a.SMLID = mad.LID(n)
	case "sm_sl":
		n, err = parseNumber(text, 4)
		a.SMSL = uint8(n)
	}
	if err != nil {
		return fmt.Errorf("sysfs file %s: %w", file, err)
	}
	return nil
}

// parseNumber reads "0x1f\n", "31\n" or "4: ACTIVE\n". It returns 0 with an error.
func parseNumber(text []byte, bits int) (uint64, error) {
	text, _, _ = bytes.Cut(text, []byte(":"))
	n, err := strconv.ParseUint(string(bytes.TrimSpace(text)), 0, bits)
	if err != nil {
		return 0, err
	}
	return n, nil
}

// readText returns an optional attribute, or "".
func readText(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(text))
}

// compareNames orders runs of digits by their value.
func compareNames(a, b string) int {
	for x, y := a, b; x != "" && y != ""; {
		m, n := leadingDigits(x), leadingDigits(y)
		if m == 0 || n == 0 {
			m, n = 1, 1
		}
		if c := cmp.Or(cmp.Compare(m, n), strings.Compare(x[:m], y[:n])); c != 0 {
			return c
		}
		x, y = x[m:], y[n:]
	}
	return cmp.Compare(len(a), len(b))
}

func leadingDigits(s string) int { return len(s) - len(strings.TrimLeft(s, "0123456789")) }
