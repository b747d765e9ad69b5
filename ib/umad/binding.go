package umad

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A binding is a port between one plugging and the next unplugging. It holds sysfs files open: they cost one system
// call to read, follow a renamed device, fail for good once it is removed, and do not delay that.
type binding struct {
	info  PortInfo
	since time.Time
	dir   *os.Root // the port's folder
	attrs [len(attrFiles)]*os.File
	ibdev *os.File // the umad device's name for its adapter

	loading sync.Mutex // held while reading the table, so that an older one never replaces a newer
	pkeys   atomic.Pointer[pkeyTable]

	grhKnown, grhRequired bool // guarded by the Port's mu
}

func (h host) bind(info PortInfo) (_ *binding, err error) {
	b := &binding{info: info, since: time.Now()}
	defer func() {
		if err != nil {
			b.close()
		}
	}()
	if b.ibdev, err = os.Open(filepath.Join(h.class, "infiniband_mad", filepath.Base(info.DevicePath), "ibdev")); err != nil {
		return nil, err
	}
	if b.dir, err = os.OpenRoot(h.portDir(info.Device, info.Number)); err != nil {
		return nil, err
	}
	for i, name := range attrFiles {
		if b.attrs[i], err = b.dir.Open(name); err != nil {
			return nil, err
		}
	}
	// Another adapter may have taken the name or the umad number since the listing.
	if device, _ := b.device(); device != info.Device {
		return nil, mad.ErrPortGone
	}
	_, err = b.attr()
	return b, err
}

func (b *binding) close() {
	for _, f := range append(b.attrs[:], b.ibdev) {
		_ = f.Close() // read-only, and nil is allowed
	}
	if b.dir != nil {
		_ = b.dir.Close()
	}
}

// reread returns the present text of an open sysfs attribute.
func reread(f *os.File, buf []byte) ([]byte, error) {
	n, err := readStart(f, buf)
	if err == nil && n == 0 {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, err
	}
	return buf[:n], nil
}

// device returns the adapter's present name, and whether it is still there.
func (b *binding) device() (name string, present bool) {
	var buf [80]byte
	text, err := reread(b.ibdev, buf[:])
	return strings.TrimSpace(string(text)), err == nil
}

func (b *binding) present() bool {
	_, ok := b.device()
	return ok
}

// orGone blames a failure on the device's removal, if it was removed.
func (b *binding) orGone(err error) error {
	if err != nil && !b.present() {
		return mad.ErrPortGone
	}
	return err
}

func (b *binding) attr() (mad.PortAttr, error) {
	var a mad.PortAttr
	var buf [64]byte
	for i, f := range b.attrs {
		text, err := reread(f, buf[:])
		if err == nil {
			err = parseAttr(&a, attrFiles[i], text)
		}
		if err != nil {
			return mad.PortAttr{}, b.orGone(err)
		}
	}
	if a.GUID != b.info.GUID {
		return mad.PortAttr{}, fmt.Errorf("%w: the port's GUID is now %v", mad.ErrPortGone, a.GUID)
	}
	return a, nil
}

// A pkeyTable is a port's P_Keys. It does not change once made.
type pkeyTable struct {
	keys  []mad.PKey
	index map[mad.PKey]uint16 // by the full member's key
}

func newPKeyTable(keys []mad.PKey) *pkeyTable {
	t := &pkeyTable{keys: keys, index: map[mad.PKey]uint16{}}
	for i, key := range keys {
		if key.SamePartition(0) {
			continue // an empty slot
		}
		// Two limited members cannot talk, so a full member's entry wins.
		if old, ok := t.index[key.Full()]; !ok || key.IsFull() && !keys[old].IsFull() {
			t.index[key.Full()] = uint16(i)
		}
	}
	return t
}

// at returns the key at an index, or 0 if there is none.
func (t *pkeyTable) at(index uint16) mad.PKey {
	if int(index) >= len(t.keys) || t.keys[index].SamePartition(0) {
		return 0
	}
	return t.keys[index]
}

func (b *binding) readPKey(index int) (mad.PKey, error) {
	text, err := b.dir.ReadFile("pkeys/" + strconv.Itoa(index))
	if err != nil {
		return 0, err
	}
	key, err := parseNumber(text, 16)
	return mad.PKey(key), err
}

func (b *binding) loadPKeys() (*pkeyTable, error) {
	b.loading.Lock()
	defer b.loading.Unlock()
	var keys []mad.PKey
	for len(keys) < 1<<16 {
		key, err := b.readPKey(len(keys))
		if errors.Is(err, fs.ErrNotExist) && b.present() {
			break
		}
		if err != nil {
			return nil, b.orGone(fmt.Errorf("read the P_Key table: %w", err))
		}
		keys = append(keys, key)
	}
	t := newPKeyTable(keys)
	b.pkeys.Store(t)
	return t, nil
}

// forgetPKeys makes the next use read the table again.
func (b *binding) forgetPKeys() {
	b.loading.Lock()
	defer b.loading.Unlock()
	b.pkeys.Store(nil)
}

// pkeyIndex returns the index to send with in key's partition.
func (b *binding) pkeyIndex(key mad.PKey) (uint16, error) {
	if key == 0 {
		key = mad.DefaultPKey
	}
	if t := b.pkeys.Load(); t != nil {
		if index, ok := t.index[key.Full()]; ok {
			return index, nil
		}
	}
	t, err := b.loadPKeys()
	if err != nil {
		return 0, err
	}
	index, ok := t.index[key.Full()]
	if !ok {
		return 0, fmt.Errorf("the port is not in partition %v; add it in the SM's partition settings", key.Full())
	}
	return index, nil
}

// pkeyAt returns the key at the index on which a packet came, or 0 if the table cannot tell.
func (b *binding) pkeyAt(index uint16) mad.PKey {
	if t := b.pkeys.Load(); t != nil && t.at(index) != 0 {
		return t.at(index)
	}
	t, err := b.loadPKeys()
	if err != nil {
		return 0
	}
	return t.at(index)
}

// checkPKey forgets the table if the SM has changed it at this index. Packets then left in the wrong partition, of
// which a time-out is the only sign.
func (b *binding) checkPKey(index uint16) {
	if t := b.pkeys.Load(); t != nil {
		if key, err := b.readPKey(int(index)); err != nil || key != t.at(index) {
			b.forgetPKeys()
		}
	}
}
