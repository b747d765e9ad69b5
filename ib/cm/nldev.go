package cm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"syscall"
)

// The parts of the kernel's RDMA netlink protocol (rdma/rdma_netlink.h) that KernelTable uses. It is in host order.
const (
	nldevClient    = 5 << 10
	nldevGetDevice = nldevClient | 1
	nldevGetQP     = nldevClient | 10

	nldevDeviceIndex = 1
	nldevDeviceName  = 2
	nldevPortIndex   = 3 // of a device: how many ports it has
	nldevLocalQPN    = 21
	nldevRemoteQPN   = 22 // only RC and UC QPs have it
	nldevQPState     = 27

	qpReadyToReceive = 2
	qpSendQueueError = 5 // a UC QP recovers from this, and receives meanwhile

	netlinkRequest = 0x001
	netlinkDump    = 0x300
	netlinkError   = 2
	netlinkDone    = 3

	netlinkHeaderSize   = 16
	attributeHeaderSize = 4
	attributeTypeMask   = 0x3fff
)

var errNetlinkFormat = errors.New("malformed netlink message")

type kernelDevice struct {
	name         string
	index, ports uint32
}

type kernelQP struct {
	remote uint32
	state  uint8
}

func (qp kernelQP) connectedTo(remote uint32) bool {
	return remote != 0 && qp.remote == remote && qp.state >= qpReadyToReceive && qp.state <= qpSendQueueError
}

func appendNetlinkMessage(b []byte, kind, flags uint16, sequence uint32, payload []byte) []byte {
	b = binary.NativeEndian.AppendUint32(b, uint32(netlinkHeaderSize+len(payload)))
	b = binary.NativeEndian.AppendUint16(b, kind)
	b = binary.NativeEndian.AppendUint16(b, flags)
	b = binary.NativeEndian.AppendUint32(b, sequence)
	b = binary.NativeEndian.AppendUint32(b, 0)
	return append(b, payload...)
}

func appendAttribute(b []byte, kind uint16, value uint32) []byte {
	b = binary.NativeEndian.AppendUint16(b, attributeHeaderSize+4)
	b = binary.NativeEndian.AppendUint16(b, kind)
	return binary.NativeEndian.AppendUint32(b, value)
}

func qpRequest(device, port, qpn uint32) []byte {
	b := appendAttribute(make([]byte, 0, 24), nldevDeviceIndex, device)
	b = appendAttribute(b, nldevPortIndex, port)
	return appendAttribute(b, nldevLocalQPN, qpn)
}

// parseReplies calls each with the payloads in one datagram that answer the request, and reports whether the answer
// is complete. It skips what an earlier request left unread.
func parseReplies(b []byte, sequence uint32, dump bool, each func([]byte) error) (done bool, err error) {
	for len(b) > 0 {
		if len(b) < netlinkHeaderSize {
			return false, errNetlinkFormat
		}
		size := binary.NativeEndian.Uint32(b)
		if size < netlinkHeaderSize || uint64(size) > uint64(len(b)) {
			return false, errNetlinkFormat
		}
		kind, ours := binary.NativeEndian.Uint16(b[4:]), binary.NativeEndian.Uint32(b[8:]) == sequence
		payload := b[netlinkHeaderSize:size]
		b = skipAligned(b, int(size))
		switch {
		case !ours:
		case kind == netlinkError || kind == netlinkDone:
			if code := int32(hostUint32(payload)); code < 0 {
				return true, syscall.Errno(-code)
			}
			if !dump {
				return true, errNetlinkFormat
			}
			return true, nil
		default:
			if err := each(payload); err != nil || !dump {
				return true, err
			}
		}
	}
	return false, nil
}

func eachAttribute(b []byte, each func(kind uint16, value []byte)) error {
	for len(b) > 0 {
		if len(b) < attributeHeaderSize {
			return errNetlinkFormat
		}
		size := int(binary.NativeEndian.Uint16(b))
		if size < attributeHeaderSize || size > len(b) {
			return errNetlinkFormat
		}
		each(binary.NativeEndian.Uint16(b[2:])&attributeTypeMask, b[attributeHeaderSize:size])
		b = skipAligned(b, size)
	}
	return nil
}

func parseDevice(payload []byte) (d kernelDevice, err error) {
	err = eachAttribute(payload, func(kind uint16, value []byte) {
		switch kind {
		case nldevDeviceName:
			d.name = string(bytes.TrimRight(value, "\x00"))
		case nldevDeviceIndex:
			d.index = hostUint32(value)
		case nldevPortIndex:
			d.ports = hostUint32(value)
		}
	})
	return d, err
}

func parseQP(payload []byte) (qp kernelQP, err error) {
	hasState := false
	err = eachAttribute(payload, func(kind uint16, value []byte) {
		switch {
		case kind == nldevRemoteQPN:
			qp.remote = hostUint32(value)
		case kind == nldevQPState && len(value) == 1:
			qp.state, hasState = value[0], true
		}
	})
	if err == nil && !hasState {
		err = errNetlinkFormat // a reply that is not understood must not read as a QP in reset
	}
	return qp, err
}

func skipAligned(b []byte, size int) []byte { return b[min((size+3)&^3, len(b)):] }

func hostUint32(b []byte) uint32 {
	if len(b) < 4 {
		return 0
	}
	return binary.NativeEndian.Uint32(b)
}
