package testfabric

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// rmppEnd is where the RMPP header ends, in the classes that have one.
const rmppEnd = mad.HeaderSize + 12

// asSent returns a copy of a program's message as the receiving kernel hands it over.
func (t *transport) asSent(class mad.Class, given []byte) ([]byte, error) {
	longest, kernelHasRMPP := mad.Size, t.id != 0 && class.HasRMPP()
	if kernelHasRMPP {
		longest = mad.MaxMessage
	}
	if len(given) > longest {
		return nil, fmt.Errorf("%w: %d bytes, and the most in this class and on this queue pair is %d", mad.ErrMalformed, len(given), longest)
	}
	data := make([]byte, max(len(given), mad.Size))
	copy(data, given)
	if !kernelHasRMPP {
		return data, nil
	}

	// The kernel reads the Active flag of the program's RMPP header, and keeps nothing of that header.
	header, offset := data[mad.HeaderSize:rmppEnd], class.DataOffset()
	active := header[2]&rmppActive != 0
	clear(header)
	if !active && len(given) <= mad.Size {
		return data, nil
	}
	data = data[:max(len(given), offset)]
	payload, segments := len(data)-offset, segmentsOf(class, data)
	header[0], header[1], header[2] = 1, 1, rmppActive|rmppFirst
	if segments == 1 {
		header[2] |= rmppLast
	}
	binary.BigEndian.PutUint32(header[4:], 1)
	binary.BigEndian.PutUint32(header[8:], uint32(payload+segments*(offset-rmppEnd)))
	return data, nil
}

// segmentsOf returns how many MADs carry a message.
func segmentsOf(class mad.Class, data []byte) int {
	payload, perSegment := len(data)-class.DataOffset(), mad.Size-class.DataOffset()
	return max((payload+perSegment-1)/perSegment, 1)
}

// breaksOff reports whether a long message from t fails after its first segment, which has the faults of any MAD.
func (t *transport) breaksOff(fl *flight) bool {
	if len(fl.Data) <= mad.Size {
		return false
	}
	// The kernel is not asked to send a segment again, so the loss of any segment loses the message.
	f, further := t.port.fabric, float64(segmentsOf(fl.Class, fl.Data)-1)
	for faults := range f.faultsOn(fl) {
		if faults.Loss > 0 && f.rand.Float64() >= math.Pow(1-faults.Loss, further) {
			return true
		}
	}
	// The acknowledgements of a reply have its method without the response bit, and t's port sorts them like requests.
	const responseBit = 0x80
	ack := fl.methodKey()
	ack.method &^= responseBit
	return fl.Method.IsResponse() && t.port.node.methods[ack] != t
}

// asOneMAD returns what a receiver without RMPP gets of a message, which is its first segment.
func (fl *flight) asOneMAD() *flight {
	if len(fl.Data) == mad.Size {
		return fl
	}
	first := *fl
	first.Data = make([]byte, mad.Size)
	copy(first.Data, fl.Data)
	return &first
}
