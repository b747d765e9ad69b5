package cm

import (
	"encoding/binary"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

type portQP struct {
	kernelQP
	port uint32
}

// A twoPortKernel has one device, "mlx5_0". The lab checks the table against a real kernel, but has no second port.
type twoPortKernel struct {
	index uint32
	qps   map[uint32]portQP
}

func appendBytesAttribute(b []byte, kind uint16, value ...byte) []byte {
	b = binary.NativeEndian.AppendUint16(b, uint16(attributeHeaderSize+len(value)))
	b = append(binary.NativeEndian.AppendUint16(b, kind), value...)
	return append(b, make([]byte, -len(value)&3)...)
}

func (qp kernelQP) payload() []byte {
	return appendAttribute(appendBytesAttribute(nil, nldevQPState, qp.state), nldevRemoteQPN, qp.remote)
}

func (k *twoPortKernel) request(command, _ uint16, payload []byte, each func([]byte) error) error {
	if command == nldevGetDevice {
		device := appendBytesAttribute(nil, nldevDeviceName, []byte("mlx5_0\x00")...)
		return each(appendAttribute(appendAttribute(device, nldevDeviceIndex, k.index), nldevPortIndex, 2))
	}
	asked := map[uint16]uint32{}
	if err := eachAttribute(payload, func(kind uint16, value []byte) { asked[kind] = hostUint32(value) }); err != nil {
		return err
	}
	switch qp, ok := k.qps[asked[nldevLocalQPN]]; {
	case asked[nldevDeviceIndex] != k.index:
		return syscall.EINVAL
	case !ok:
		return syscall.ENOENT
	case qp.port != asked[nldevPortIndex]:
		return syscall.EAGAIN
	default:
		return each(qp.payload())
	}
}

func (k *twoPortKernel) Close() error { return nil }

func (k *twoPortKernel) dial() (netlinkSocket, error) { return k, nil }

func TestKernelTableFollowsMigrationAndReplug(t *testing.T) {
	const initialised, readyToSend, failed = 1, 3, 6
	kernel := &twoPortKernel{qps: map[uint32]portQP{
		10: {kernelQP{99, readyToSend}, 1},
		11: {kernelQP{99, readyToSend}, 2},
		12: {kernelQP{99, qpSendQueueError}, 1},
		13: {kernelQP{98, readyToSend}, 1},
		14: {kernelQP{99, initialised}, 1},
		15: {kernelQP{99, failed}, 1},
		16: {},
	}}
	table, err := openKernelTable("mlx5_0:1", kernel.dial)
	require.NoError(t, err)
	for qp := uint32(10); qp <= 17; qp++ {
		kernel.index++
		connected, err := table.Connected(t.Context(), qp, 99)
		require.NoError(t, err)
		assert.Equal(t, qp <= 12, connected, "QP %d", qp)
	}
	require.NoError(t, table.Close())
	require.NoError(t, table.Close())
	_, err = table.Connected(t.Context(), 10, 99)
	require.ErrorIs(t, err, mad.ErrClosed)
}

func TestKernelTableRefusesAPortThatIsNotThere(t *testing.T) {
	for name, want := range map[string]string{
		"": "such as", "mlx5_0": "such as", "mlx5_0:0": "such as", "mlx5_1:1": "no such RDMA device", "mlx5_0:3": "last port is 2",
	} {
		_, err := openKernelTable(name, new(twoPortKernel).dial)
		require.ErrorContains(t, err, want)
	}
}

func TestNetlinkRepliesToOtherRequestsAreSkipped(t *testing.T) {
	noSuchQP := binary.NativeEndian.AppendUint32(nil, ^uint32(syscall.ENOENT)+1)
	datagram := appendNetlinkMessage(nil, netlinkError, 0, 1, noSuchQP)
	datagram = appendNetlinkMessage(datagram, nldevGetQP, 0, 2, kernelQP{5, 3}.payload())
	var qp kernelQP
	take := func(b []byte) (err error) {
		qp, err = parseQP(b)
		return err
	}
	done, err := parseReplies(datagram, 2, false, take)
	require.NoError(t, err)
	assert.True(t, done)
	assert.Equal(t, kernelQP{5, 3}, qp)
	_, err = parseReplies(datagram, 1, false, take)
	require.ErrorIs(t, err, syscall.ENOENT)
}

func FuzzNetlink(f *testing.F) {
	f.Add(appendNetlinkMessage(nil, nldevGetQP, 0, 1, kernelQP{5, 3}.payload()))
	f.Fuzz(func(t *testing.T, datagram []byte) {
		seen := 0
		_, _ = parseReplies(datagram, 1, true, func(payload []byte) error {
			seen += netlinkHeaderSize + len(payload)
			_, _ = parseDevice(payload)
			_, err := parseQP(payload)
			return err
		})
		assert.LessOrEqual(t, seen, len(datagram))
	})
}
