package umad

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

func TestListingHasWhatSysfsTells(t *testing.T) {
	h := newFakeHost(t)
	path := h.add("mlx5_0", 1, 0xb2c3, nil)
	h.write(filepath.Join(h.class, "infiniband_verbs/uverbs7/ibdev"), "mlx5_0")
	assert.Equal(t, []PortInfo{{
		Device: "mlx5_0", Number: 1, LinkLayer: "InfiniBand", PhysState: "LinkUp", Rate: "200 Gb/sec (4X HDR)",
		Firmware: "20.39.1002", NodeGUID: 0x0002c90300ffb2c3, GUID: 0x0002c90300a1b2c3, GIDPrefix: 0xfe80 << 48,
		State: mad.PortActive, LID: 0x1c, LMC: 2, SMLID: 1, SMSL: 3, DevicePath: path, EventsPath: filepath.Join(h.dev, "uverbs7"),
	}}, h.mustList())
}

func TestField01RoCEIsSkippedAndSaysWhy(t *testing.T) {
	h := newFakeHost(t)
	h.add("mlx5_0", 1, 1, files{"link_layer": "Ethernet"})
	h.add("mlx5_1", 1, 2, files{"state": "2: INIT"})
	assert.Equal(t, "mlx5_1:1", h.mustOpen("").Name())
	_, err := h.open("mlx5_0")
	require.ErrorIs(t, err, ErrNoPort)
	assert.ErrorContains(t, err, "mlx5_0:1: its link layer is Ethernet, which has no subnet administrator")
}

func TestField02SplitPortIsOpenedByItsQP1Device(t *testing.T) {
	h := newFakeHost(t)
	qp0 := h.add("a_smi0", 1, 1, nil)
	qp1 := h.add("mlx5_0", 1, 1, files{"cap_mask": "0xa651ec48"})
	for _, name := range []string{"", "0x0002c90300a10001"} {
		p := h.mustOpen(name)
		assert.Equal(t, qp1, p.DevicePath())
		assert.Equal(t, qp0, p.bound.info.smiPath)
	}
	_, err := h.open("a_smi0")
	assert.ErrorContains(t, err, "use mlx5_0:1")

	p := h.mustOpen("")
	h.unplug("mlx5_0", qp1)
	_, err = p.Attr()
	assert.ErrorIs(t, err, mad.ErrPortGone, "the QP0 half alone is not the port")
}

func TestField02VirtualFunctionServes(t *testing.T) {
	h := newFakeHost(t)
	h.add("mlx5_4", 1, 1, files{"cap_mask": "0xa651ec48"})
	assert.Equal(t, "mlx5_4:1", h.mustOpen("").Name())
}

func TestField03OddDevicesHideNoOther(t *testing.T) {
	h := newFakeHost(t)
	h.add("a", 1, 1, files{"gids/0": "fe80:0000:0000:0000:0000:0000:0000:0000"})
	h.add("b", 1, 2, files{"state": absent})
	h.add("c", 1, 3, files{"lid": "junk"})
	h.add("d", 1, 4, files{"rate": absent, "rate/unreadable": "", "../../fw_ver": absent, "cap_mask": absent, "link_layer": absent})
	require.NoError(t, os.Symlink("vanished", h.deviceDir("aa")))
	require.NoError(t, os.Symlink("vanished", h.portDir("a", 2)))

	ports := h.mustList()
	require.Len(t, ports, 4)
	assert.ErrorContains(t, ports[0].Problem, "no GUID")
	assert.ErrorContains(t, ports[1].Problem, "state")
	assert.ErrorContains(t, ports[2].Problem, "sysfs file lid")
	assert.Equal(t, "d:1", h.mustOpen("").Name())
}

func TestField03ManyDevicesSortByNumberAndKeepTheirUmad(t *testing.T) {
	h := newFakeHost(t)
	const n = 200
	var paths [n]string
	for i := n - 1; i >= 0; i-- {
		paths[i] = h.add(fmt.Sprint("mlx5_", i), 1, i+1, nil)
	}
	ports := h.mustList()
	require.Len(t, ports, n)
	for i, p := range ports {
		assert.Equal(t, fmt.Sprint("mlx5_", i), p.Device)
		assert.Equal(t, paths[i], p.DevicePath)
	}
	_, err := h.open("mlx5_200")
	assert.ErrorContains(t, err, "this host has mlx5_0:1, mlx5_1:1, mlx5_2:1, mlx5_3:1 (and 196 more)")
}

func TestField04ContainerGetsThePortThatOpens(t *testing.T) {
	h := newFakeHost(t)
	require.NoError(t, os.Remove(h.add("mlx5_0", 1, 1, nil)))
	h.add("mlx5_1", 1, 2, nil)
	assert.Equal(t, "mlx5_1:1", h.mustOpen("").Name())
	_, err := h.open("mlx5_0:1")
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, "pass the device in")
}

func TestErrorsNameTheModuleToLoad(t *testing.T) {
	h := newFakeHost(t)
	assert.Empty(t, h.mustList())
	_, err := h.open("")
	assert.ErrorContains(t, err, "no RDMA adapter")

	h.add("mlx5_0", 1, 1, nil)
	_, err = h.mustOpen("").Watch()
	assert.ErrorContains(t, err, "modprobe ib_uverbs")

	require.NoError(t, os.RemoveAll(filepath.Join(h.class, "infiniband_mad")))
	_, err = h.open("")
	assert.ErrorContains(t, err, "modprobe ib_umad")
}

func TestEverySpellingFindsItsPort(t *testing.T) {
	h := newFakeHost(t)
	h.add("mlx4_0", 1, 1, files{"state": "1: DOWN"})
	h.add("mlx4_0", 2, 2, files{"state": "5: ACTIVE_DEFER"})
	h.add("mlx5_0", 1, 0xb2c3, nil)
	h.add("switch0", 0, 4, nil)
	for name, want := range map[string]string{
		"": "mlx4_0:2", "mlx4_0": "mlx4_0:2", "mlx4_0:1": "mlx4_0:1", "mlx4_0/1": "mlx4_0:1", " mlx5_0:1\r\n": "mlx5_0:1",
		"0x0002c90300a1b2c3": "mlx5_0:1", "0002:C903:00A1:B2C3": "mlx5_0:1", "00:02:c9:03:00:a1:b2:c3": "mlx5_0:1",
		"0x0002c90300ffb2c3": "mlx5_0:1", "switch0": "switch0:0",
	} {
		assert.Equal(t, want, h.mustOpen(name).Name(), "%q", name)
	}
	for _, name := range []string{"mlx5", "mlx5_0:2", "mlx5_0:", ":1", "0x0", "../infiniband/mlx5_0", "\x1b[2J"} {
		_, err := h.open(name)
		require.ErrorIs(t, err, ErrNoPort, "%q", name)
		assert.NotContains(t, err.Error(), "\x1b")
	}
}

func TestPortFollowsTheSMAndItsGUID(t *testing.T) {
	h := newFakeHost(t)
	path := h.add("mlx5_0", 1, 1, nil)
	p := h.mustOpen("")
	h.set("mlx5_0", 1, files{"sm_lid": "0x20", "gids/0": "fec0:0000:0000:0001:0002:c903:00a1:0001"})
	a, err := p.Attr()
	require.NoError(t, err)
	assert.Equal(t, mad.PortAttr{GUID: 0x0002c90300a10001, GIDPrefix: 0xfec0<<48 | 1, State: mad.PortActive, LID: 0x1c, LMC: 2, SMLID: 0x20, SMSL: 3}, a)

	h.unplug("mlx5_0", path)
	h.add("mlx5_0", 1, 2, nil)
	_, err = p.Attr()
	require.ErrorIs(t, err, mad.ErrPortGone, "another adapter has the name")

	path = h.add("mlx5_1", 1, 1, nil)
	require.NoError(t, os.Remove(path))
	_, err = p.PKeys()
	require.ErrorIs(t, err, mad.ErrPortGone, "its device file is not there yet")
	h.write(path, "")
	_, err = p.Attr()
	require.NoError(t, err)
	assert.Equal(t, "mlx5_1:1", p.Name())
	assert.Equal(t, path, p.DevicePath())

	require.NoError(t, p.Close())
	_, err = p.Attr()
	assert.ErrorIs(t, err, mad.ErrClosed)
}

func TestPortWhoseGUIDChangesIsGone(t *testing.T) {
	h := newFakeHost(t)
	h.add("mlx5_0", 1, 1, nil)
	p := h.mustOpen("")
	h.set("mlx5_0", 1, files{"gids/0": "fe80:0000:0000:0000:0002:c903:00a1:0002"})
	_, err := p.Attr()
	assert.ErrorIs(t, err, mad.ErrPortGone)
}

func FuzzParseAttr(f *testing.F) {
	for i, text := range []string{"fe80:0000:0000:0000:0002:c903:00a1:b2c3\n", "4: ACTIVE\n", "0x1c\n", "7\n", "0xffff\n", "15\n"} {
		f.Add(uint8(i), []byte(text))
	}
	f.Fuzz(func(t *testing.T, file uint8, text []byte) {
		var a mad.PortAttr
		if parseAttr(&a, attrFiles[int(file)%len(attrFiles)], text) != nil {
			require.Zero(t, a)
		}
		require.Less(t, a.LMC, uint8(8))
		require.Less(t, a.SMSL, uint8(16))
	})
}

func FuzzNames(f *testing.F) {
	f.Add("mlx5_2", "mlx5_10", "mlx5_02")
	f.Add("a1", "a", "0x2")
	f.Fuzz(func(t *testing.T, a, b, c string) {
		require.Equal(t, a == b, compareNames(a, b) == 0)
		require.Equal(t, compareNames(a, b), -compareNames(b, a))
		if compareNames(a, b) < 0 && compareNames(b, c) < 0 {
			require.Negative(t, compareNames(a, c))
		}
		ports := []PortInfo{{Device: "d", Number: 1, GUID: 2}}
		if got, err := choose(ports, c); err != nil {
			require.ErrorIs(t, err, ErrNoPort)
		} else {
			require.Equal(t, ports[0], got)
		}
	})
}
