package umad

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A pkeyTable is a port's P_Keys. It does not change once made.
type pkeyTable struct {
	keys  []mad.PKey
	index map[mad.PKey]uint16 // by the full member's key
	// defaultFirst says that the default partition is at index 0, as it nearly always is. That spares a send the map.
	defaultFirst bool
}

func newPKeyTable(keys []mad.PKey) *pkeyTable {
	t := &pkeyTable{keys: keys, index: map[mad.PKey]uint16{}, defaultFirst: len(keys) > 0 && keys[0] == mad.DefaultPKey}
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
		if key == mad.DefaultPKey && t.defaultFirst {
			return 0, nil
		}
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
