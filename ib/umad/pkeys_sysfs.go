package umad

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// PKeys reads the port's P_Key table from sysfs, by index. Unlike [Port.PKeys] it needs no privilege.
//
// If you pass wanted keys, PKeys stops reading once it has found them all. That saves time, because each entry is a
// file and a table can have over a hundred.
func (p PortInfo) PKeys(wanted ...mad.PKey) ([]mad.PKey, error) {
	keys, err := readPKeys(filepath.Join(thisHost.portDir(p.Device, p.Number), "pkeys"), wanted)
	if err != nil {
		return nil, &mad.OpError{Op: "read the P_Key table from sysfs", Port: p.Name(), Err: err}
	}
	return keys, nil
}

func readPKeys(dir string, wanted []mad.PKey) (keys []mad.PKey, _ error) {
	isUnread := func(key mad.PKey) bool { return !slices.Contains(keys, key) }
	for len(wanted) == 0 || slices.ContainsFunc(wanted, isUnread) {
		text, err := os.ReadFile(filepath.Join(dir, strconv.Itoa(len(keys))))
		if errors.Is(err, fs.ErrNotExist) && len(keys) > 0 {
			break
		}
		var key uint64
		if err == nil {
			key, err = parseNumber(text, 16)
		}
		if err != nil {
			return nil, err
		}
		keys = append(keys, mad.PKey(key))
	}
	return keys, nil
}
