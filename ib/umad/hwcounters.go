package umad

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// HWCounters reads the driver's own counters from the port's hw_counters folder in sysfs, and returns them by name. On
// mlx5 they count transport errors, such as local_ack_timeout_err and out_of_sequence. It needs no privilege. The map
// is empty if the driver has no such counters.
func (p PortInfo) HWCounters() (map[string]uint64, error) {
	values, err := readHWCounters(filepath.Join(thisHost.portDir(p.Device, p.Number), "hw_counters"))
	if err != nil {
		return nil, &mad.OpError{Op: "read hw_counters from sysfs", Port: p.Name(), Err: err}
	}
	return values, nil
}

func readHWCounters(dir string) (map[string]uint64, error) {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	values := map[string]uint64{}
	for _, file := range files {
		if file.Name() == "lifespan" { // a setting: how long the kernel keeps a reading
			continue
		}
		if n, err := strconv.ParseUint(readText(dir, file.Name()), 10, 64); err == nil {
			values[file.Name()] = n
		}
	}
	return values, nil
}
