package tool

import (
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// NodeAttempts gives up on a silent node after a few seconds. Unlike the SA, a node is never busy for long.
const NodeAttempts = 3

// DialSMP returns a client that has the --m-key.
func (t *Tool) DialSMP(port mad.Port) (*mad.SMPClient, error) {
	return mad.DialSMP(port, mad.SMPConfig{MKey: t.MKey, MAD: mad.ClientConfig{Attempts: NodeAttempts}})
}

// PortNumbers returns the ports that have a node's LID: those of a switch from first on, or the one of an adapter.
func PortNumbers(node *mad.NodeInfo, first uint8) (numbers []uint8) {
	if node.NodeType != mad.NodeSwitch {
		return []uint8{node.LocalPortNum}
	}
	for n := int(first); n <= int(node.NumPorts); n++ {
		numbers = append(numbers, uint8(n))
	}
	return numbers
}
