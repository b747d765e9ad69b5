package umad

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// addFunction adds an active port at 2X HDR, on a PCI function with this VPD.
func (h *fakeHost) addFunction(n int, address, board, vpd string) string {
	device, function := fmt.Sprintf("mlx5_%d", n), filepath.Join(h.class, "pci", address)
	umad := h.add(device, 1, n+1, files{"rate": "100 Gb/sec (2X HDR)", "../../board_id": board})
	require.NoError(h.t, os.MkdirAll(function, 0o755))
	if vpd != absent {
		h.write(filepath.Join(function, "vpd"), vpd)
	}
	require.NoError(h.t, os.Symlink(function, filepath.Join(h.deviceDir(device), "device")))
	return umad
}

func TestField19PortsThatManageNVLinkAreOpenedOnlyByName(t *testing.T) {
	const marked, plain = "\x82\x04\x00mezz\x90\x20\x00VA\x1dMLX:MN=MLNX:SMDL=SW_MNG:MODL=C", "\x82\x03\x00CX6\x90\x0e\x00VA\x0bMLX:MN=MLNX"
	for name, c := range map[string]struct {
		board string
		vpd   [4]string
	}{
		"a B200 without root":                   {"MT_0000001121", [4]string{absent, absent, absent, absent}},
		"a B300 without root":                   {"NVD0000000079", [4]string{absent, absent, absent, absent}},
		"another board with a mark on one half": {"OEM1", [4]string{plain, plain, marked, marked}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHost(t)
			for n, vpd := range c.vpd {
				h.addFunction(n, fmt.Sprintf("0000:05:00.%d", n), c.board, vpd)
			}
			_, err := h.open("")
			require.ErrorIs(t, err, ErrNoPort)
			require.ErrorContains(t, err, "only manage its NVLink switches; to use one anyway, name it: mlx5_0:1")

			h.addFunction(4, "0000:05:01.0", "MT_0000000223", plain)
			h.set("mlx5_4", 1, files{"state": "2: INIT"})
			for n, p := range h.mustList() {
				assert.Equal(t, n < 4, p.ManagesNVLink, p.Name())
			}
			assert.Equal(t, "mlx5_4:1", h.mustOpen("").Name(), "though it is the only one that is not active")
			for _, name := range []string{"mlx5_1", "mlx5_1:1", "0x0002c90300a10002"} {
				assert.Equal(t, "mlx5_1:1", h.mustOpen(name).Name())
			}
		})
	}
}

func TestANamedNVLinkPortIsFoundAgainAfterAnUnplug(t *testing.T) {
	h := newFakeHost(t)
	umad := h.addFunction(0, "0000:05:00.0", "MT_0000001121", absent)
	p := h.mustOpen("mlx5_0")
	h.unplug("mlx5_0", umad)
	h.addFunction(0, "0000:05:00.0", "MT_0000001121", absent)
	_, err := p.Attr()
	require.NoError(t, err)
}
