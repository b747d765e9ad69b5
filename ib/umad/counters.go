package umad

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// counterFiles names files of a port's counters folder, and gives the width at which the kernel reads each. A width of
// 0 depends on the adapter.
type counterFiles map[mad.Counter]struct {
	name string
	bits int
}

var trafficFiles = counterFiles{
	mad.PortXmitData: {"port_xmit_data", 0}, mad.PortRcvData: {"port_rcv_data", 0},
	mad.PortXmitPkts: {"port_xmit_packets", 0}, mad.PortRcvPkts: {"port_rcv_packets", 0},
	mad.PortUnicastXmitPkts: {"unicast_xmit_packets", 64}, mad.PortUnicastRcvPkts: {"unicast_rcv_packets", 64},
	mad.PortMulticastXmitPkts: {"multicast_xmit_packets", 64}, mad.PortMulticastRcvPkts: {"multicast_rcv_packets", 64},
}

// errorFiles all come from one command to the adapter, which each read repeats.
var errorFiles = counterFiles{
	mad.SymbolErrorCounter:           {"symbol_error", 16},
	mad.LinkErrorRecoveryCounter:     {"link_error_recovery", 8},
	mad.LinkDownedCounter:            {"link_downed", 8},
	mad.PortRcvErrors:                {"port_rcv_errors", 16},
	mad.PortRcvRemotePhysicalErrors:  {"port_rcv_remote_physical_errors", 16},
	mad.PortRcvSwitchRelayErrors:     {"port_rcv_switch_relay_errors", 16},
	mad.PortXmitDiscards:             {"port_xmit_discards", 16},
	mad.PortXmitConstraintErrors:     {"port_xmit_constraint_errors", 8},
	mad.PortRcvConstraintErrors:      {"port_rcv_constraint_errors", 8},
	mad.LocalLinkIntegrityErrors:     {"local_link_integrity_errors", 4},
	mad.ExcessiveBufferOverrunErrors: {"excessive_buffer_overrun_errors", 4},
	mad.VL15Dropped:                  {"VL15_dropped", 16},
	mad.PortXmitWait:                 {"port_xmit_wait", 32},
}

// Counters reads the port's counters from sysfs. That needs no privilege, and works with the link down.
//
// Sysfs does not say which counters the adapter has, or how wide they are. So PortXmitWait is absent while it is 0,
// which is also what an adapter without it shows. The traffic counters are assumed to have 32 bits until there is
// evidence that they have 64.
//
// On mlx5 the traffic counters cover one PCI function, and leave out the traffic of its virtual functions. The switch
// port at the far end of the cable counts everything.
//
// Some firmware refuses to give the error counters, and the driver then logs a kernel message at each read. After a
// refusal the port's error counters are absent, and this process does not read them again for an hour.
func (p PortInfo) Counters() (mad.Counts, error) {
	counts, err := readCounters(filepath.Join(thisHost.portDir(p.Device, p.Number), "counters"))
	if err != nil {
		return counts, &mad.OpError{Op: "read counters from sysfs", Port: p.Name(), Err: err}
	}
	return counts, nil
}

// refusalPause is long enough to keep the kernel's log quiet, and lets a port recover from a passing failure.
const refusalPause = time.Hour

// refusals holds, by counters folder, the time at which the error counters were last refused.
var refusals sync.Map

func readCounters(dir string) (counts mad.Counts, _ error) {
	traffic, trafficErr := trafficFiles.read(dir)
	trafficBits := 32
	for counter, n := range traffic {
		if trafficFiles[counter].bits == 64 || n > math.MaxUint32 {
			trafficBits = 64
		}
	}
	for counter, n := range traffic {
		counts.Set(counter, n, trafficBits)
	}

	var faults map[mad.Counter]uint64
	last, _ := refusals.Load(dir)
	if refusedAt, _ := last.(time.Time); time.Since(refusedAt) >= refusalPause {
		var err error
		faults, err = errorFiles.read(dir)
		if err != nil && trafficErr == nil { // an adapter that is being reset fails both
			refusals.Store(dir, time.Now())
		}
	}
	for counter, n := range faults {
		bits := errorFiles[counter].bits
		if n>>bits != 0 {
			bits = 64
		}
		counts.Set(counter, n, bits)
	}
	if len(traffic)+len(faults) == 0 {
		return counts, errors.New("the port's driver gives none, or the device is gone")
	}
	return counts, nil
}

// read returns the counters that the driver has. It stops at the first file that cannot be read.
func (files counterFiles) read(dir string) (map[mad.Counter]uint64, error) {
	values := map[mad.Counter]uint64{}
	for counter, file := range files {
		text, err := os.ReadFile(filepath.Join(dir, file.name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return values, err
		}
		n, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64) // "N/A (no PMA)" is absent too
		if err == nil && (counter != mad.PortXmitWait || n != 0) {
			values[counter] = n
		}
	}
	return values, nil
}
