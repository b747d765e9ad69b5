package umad

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// PKeys reads the port's P_Key table from sysfs, by index. Unlike [Port.PKeys] it needs no privilege.
func (p PortInfo) PKeys() ([]mad.PKey, error) {
	dir := filepath.Join(thisHost.portDir(p.Device, p.Number), "pkeys")
	var keys []mad.PKey
	for {
		text, err := os.ReadFile(filepath.Join(dir, strconv.Itoa(len(keys))))
		if errors.Is(err, fs.ErrNotExist) && len(keys) > 0 {
			return keys, nil
		}
		var key uint64
		if err == nil {
			key, err = parseNumber(text, 16)
		}
		if err != nil {
			return nil, &mad.OpError{Op: "read the P_Key table from sysfs", Port: p.Name(), Err: err}
		}
		keys = append(keys, mad.PKey(key))
	}
}
