//go:build linux

package ib_test

import (
	"encoding/binary"
	"errors"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// kernelResolves has rdma_cm on a node look a service up, by its name if that is not empty. Debian 12's librdmacm
// lacks the call, so this writes the commands of rdma_user_cm.h to the device.
func kernelResolves(t *testing.T, node int, id uint64, name string) (records []sa.ServiceRecord) {
	t.Helper()
	const (
		createID, getEvent, query, bind, resolveService = 0, 12, 19, 20, 23
		portSpaceIB, reliable, familyIB                 = 0x13f, 2, 27
		byID, byName, queryServices                     = 1, 2, 3
		resolved, failed                                = 16, 17
		recordSize                                      = 176
	)
	host := binary.NativeEndian
	device := sim.Must(unix.Open("/dev/infiniband/rdma_cm", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))(t)
	defer unix.Close(device)
	answer := make([]byte, 4096)
	var pin runtime.Pinner
	pin.Pin(&answer[0])
	defer pin.Unpin()
	at := uint64(uintptr(unsafe.Pointer(&answer[0])))
	call := func(command uint32, fields ...any) {
		var body []byte
		for _, f := range fields {
			body = sim.Must(binary.Append(body, host, f))(t)
		}
		header := host.AppendUint16(host.AppendUint16(host.AppendUint32(nil, command), uint16(len(body))), uint16(len(answer)))
		lab.Await(t, "rdma_cm to answer", func() bool {
			_, err := unix.Write(device, append(header, body...))
			if errors.Is(err, unix.EAGAIN) { // there is no event as yet
				return false
			}
			require.NoError(t, err, "command %d", command)
			return true
		})
	}

	const cookie uint64 = 1 // the kernel drops the events of an ID that has none
	call(createID, cookie, at, uint16(portSpaceIB), uint8(reliable), [5]byte{})
	cm := host.Uint32(answer)
	const addressSize, storageSize = 48, 128
	call(bind, cm, uint16(addressSize), uint16(0), uint16(familyIB), uint16(0xffff), uint32(0), lab.GID(node), [storageSize - 24]byte{})
	var wanted [64]byte
	by := uint32(byID)
	if copy(wanted[:], name) > 0 {
		by = byName
	}
	call(resolveService, cm, uint32(0), id, wanted, by, uint32(0))
	call(getEvent, at)
	if event := host.Uint32(answer[12:]); event != resolved {
		require.EqualValues(t, failed, event)
		return nil
	}
	call(query, at, cm, uint32(queryServices))
	records = make([]sa.ServiceRecord, host.Uint32(answer))
	for i := range records {
		require.NoError(t, records[i].Decode(answer[8+i*recordSize:]))
	}
	return records
}

func TestLabDirectoryIsReadByTheKernel(t *testing.T) {
	s, _ := labFullService()
	s.Name = "metadata"
	r := sim.Must(labOpen(t, labNode).RegisterService(t.Context(), s))(t)
	finds := func(s ib.Service) {
		want := []sa.ServiceRecord{{
			ID: s.ID, GID: lab.GID(labNode), PKey: s.PKey, Lease: 3600, Name: s.Name,
			Data8: s.Data8, Data16: s.Data16, Data32: s.Data32, Data64: s.Data64,
		}}
		require.Equal(t, s.Name, lab.Services(t, labNode)[0].Name)
		require.Equal(t, want, kernelResolves(t, labPeer, s.ID, ""))
		require.Equal(t, want, kernelResolves(t, labPeer, 0, s.Name))
	}
	finds(s)
	s.Name, s.Data32[0] = "journal", 7
	require.NoError(t, r.Replace(t.Context(), s))
	finds(s)
	require.Empty(t, kernelResolves(t, labPeer, 0, "metadata"))
	require.Empty(t, kernelResolves(t, labPeer, s.ID+1, ""))
}
