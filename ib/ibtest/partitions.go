package ibtest

import (
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// SetPartition sets the full and the limited members of a partition. All other nodes leave the partition. The SA hides
// from each node the nodes that it cannot talk to.
//
// At first all nodes are full members of the default partition. As with OpenSM, a node that you leave out of the
// default partition stays a limited member of it, and the SM's node stays a full member.
func (f *Fabric) SetPartition(key mad.PKey, full, limited []int) error {
	const op = "set a partition"
	if key.SamePartition(0) {
		return invalid(op, "%v is no P_Key; give one from 0x0001 to 0x7fff, with or without the top bit", key)
	}
	for _, node := range slices.Concat(full, limited) {
		if err := f.checkNode(op, node); err != nil {
			return err
		}
	}
	f.sim.SetPartition(key, full, limited)
	return nil
}
