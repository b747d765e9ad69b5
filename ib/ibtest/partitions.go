package ibtest

import (
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// SetPartition says which nodes are full and which are limited members of a partition. The other nodes leave it.
//
// At first all nodes are full members of the default partition. As with OpenSM, a node that is left out of that one
// stays a limited member, and the SM's node a full member. The SA hides from each node the nodes that it cannot talk to.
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
