package umad

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// A fakeHost is a sysfs tree and a /dev of plain files.
type fakeHost struct {
	host
	t     testing.TB
	umads int
}

// files are a port's attributes, by path from its folder.
type files map[string]string

// absent, as a file's text, leaves the file out.
const absent = "<absent>"

func newFakeHost(t testing.TB) *fakeHost {
	return &fakeHost{host: host{t.TempDir(), t.TempDir()}, t: t}
}

func (h *fakeHost) write(path, text string) {
	h.t.Helper()
	require.NoError(h.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(h.t, os.WriteFile(path, []byte(text+"\n"), 0o600))
}

// add makes an active port whose GUID ends in id, and returns the path of its umad device, which is the next free one.
func (h *fakeHost) add(device string, number, id int, changes files) string {
	h.t.Helper()
	all := files{
		"link_layer": "InfiniBand", "state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "200 Gb/sec (4X HDR)",
		"gids/0": fmt.Sprintf("fe80:0000:0000:0000:0002:c903:00a1:%04x", id), "cap_mask": "0xa651e848",
		"lid": "0x1c", "lid_mask_count": "2", "sm_lid": "0x1", "sm_sl": "3", "pkeys/0": "0xffff",
		"../../fw_ver": "20.39.1002", "../../node_guid": fmt.Sprintf("0002:c903:00ff:%04x", id),
	}
	for name, text := range changes {
		all[name] = text
	}
	h.set(device, number, all)
	umad := "umad" + strconv.Itoa(h.umads)
	for _, name := range []string{umad, "issm" + strconv.Itoa(h.umads)} {
		h.write(filepath.Join(h.class, "infiniband_mad", name, "ibdev"), device)
		h.write(filepath.Join(h.class, "infiniband_mad", name, "port"), strconv.Itoa(number))
	}
	h.umads++
	h.write(filepath.Join(h.dev, umad), "")
	return filepath.Join(h.dev, umad)
}

func (h *fakeHost) set(device string, number int, f files) {
	h.t.Helper()
	for name, text := range f {
		if text != absent {
			h.write(filepath.Join(h.portDir(device, number), name), text)
		}
	}
}

// unplug removes a port's device. Emptying a file stands for the error that sysfs gives to those who have it open.
func (h *fakeHost) unplug(device, umadPath string) {
	h.t.Helper()
	dir := filepath.Join(h.class, "infiniband_mad", filepath.Base(umadPath))
	require.NoError(h.t, os.Truncate(filepath.Join(dir, "ibdev"), 0))
	for _, path := range []string{dir, umadPath, h.deviceDir(device)} {
		require.NoError(h.t, os.RemoveAll(path))
	}
}

func (h *fakeHost) mustOpen(name string) *Port {
	h.t.Helper()
	p, err := h.open(name)
	require.NoError(h.t, err)
	h.t.Cleanup(func() { require.NoError(h.t, p.Close()) })
	return p
}

func (h *fakeHost) mustList() []PortInfo {
	h.t.Helper()
	ports, err := h.ports()
	require.NoError(h.t, err)
	return ports
}
