package testfabric

import (
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// SetPartition makes some nodes the members of a partition, as a line of partitions.conf does. The other nodes leave
// it. As with OpenSM, they stay limited members if it is the default partition, and the SM's port a full member.
func (f *Fabric) SetPartition(key mad.PKey, full, limited []int) {
	fullKey, isDefault := key.Full(), key.SamePartition(mad.DefaultPKey)
	limitedKey := fullKey &^ 0x8000
	keys := map[*node]mad.PKey{}
	for _, i := range limited {
		keys[f.node(i)] = limitedKey
	}
	for _, i := range full {
		keys[f.node(i)] = fullKey
	}
	f.mu.Lock()
	defer f.unlock()
	for _, n := range f.adapters {
		switch {
		case isDefault && n == f.smHome:
			keys[n] = fullKey
		case isDefault && keys[n] == 0:
			keys[n] = limitedKey
		}
		table := slices.Clone(n.pkeys)
		if i := slices.IndexFunc(table, key.SamePartition); i >= 0 {
			table[i] = keys[n] // the other keys keep their indexes
		} else if keys[n] != 0 {
			table = append(table, keys[n])
		}
		if !slices.Equal(table, n.pkeys) {
			n.pkeys = table
			n.raise(mad.EventPKeyChange)
		}
	}
}
