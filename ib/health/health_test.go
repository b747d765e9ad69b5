package health_test

import (
	"bytes"
	"context"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/health"
	"github.com/madrigal-ib/madrigal/ib/ibtest"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// simulate has the SM on node 0, a host with nodes 1 to 8 as its ports, and a peer on node 9.
func simulate(t *testing.T, story func(*testing.T, *ibtest.Fabric, umad.Host)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := ibtest.New(t, ibtest.Config{Nodes: 10})
		require.NoError(t, f.SetPartition(0x8001, []int{1, 2, 3, 4, 5, 6, 7, 8, 9}, nil))
		story(t, f, f.Host(1, 2, 3, 4, 5, 6, 7, 8))
	})
}

// failed names the checks that fail, as in "ports, sim3:1 rate".
func failed(report health.Report) string {
	var names []string
	for _, r := range report.Failures() {
		names = append(names, strings.TrimSpace(r.Port+" "+r.Check))
	}
	return strings.Join(names, ", ")
}

func everyPort(check string) string {
	var names []string
	for _, node := range "12345678" {
		names = append(names, "sim"+string(node)+":1 "+check)
	}
	return strings.Join(names, ", ")
}

func TestEachFaultIsFoundAndNamed(t *testing.T) {
	guid := func(f *ibtest.Fabric, node int) mad.GUID { return f.GID(node).GUID() }
	allBut3 := []int{1, 2, 4, 5, 6, 7, 8, 9}
	for name, c := range map[string]struct {
		fault        func(*ibtest.Fabric) error
		failed, says string
	}{
		"none": {func(*ibtest.Fabric) error { return nil }, "", ""},
		"an adapter is lost": {
			func(f *ibtest.Fabric) error { f.SetPlugged(3, false); return nil },
			"ports, sim3:1 ports", "7 of 8 active at 100 Gb/s, and this host shows only 7",
		},
		"a link is down": {
			func(f *ibtest.Fabric) error { f.SetLink(3, false); return nil },
			"ports, sim3:1 port-state, sim3:1 counters", "check the cable",
		},
		"a link has flapped": {
			func(f *ibtest.Fabric) error { f.SetLink(3, false); f.SetLink(3, true); return nil },
			"sim3:1 counters", "LinkDownedCounter +1 since 2000-01-01",
		},
		"a link is narrow": {
			func(f *ibtest.Fabric) error { return f.Degrade(guid(f, 3), 1, mad.Link{Lanes: 2, Speed: mad.EDR}) },
			"ports, sim3:1 rate", "50 Gb/s (2xEDR), and not 100",
		},
		"errors": {
			func(f *ibtest.Fabric) error { return f.SetCounter(guid(f, 3), 1, mad.SymbolErrorCounter, 12) },
			"sim3:1 counters", "SymbolErrorCounter +2 since",
		},
		"counters were reset": {func(f *ibtest.Fabric) error { return f.SetCounter(guid(f, 3), 1, mad.SymbolErrorCounter, 0) }, "", ""},
		"congestion":          {func(f *ibtest.Fabric) error { return f.SetCounter(guid(f, 3), 1, mad.PortXmitWait, 1e6) }, "", ""},
		"a counter is full": {
			func(f *ibtest.Fabric) error { return f.SetCounter(guid(f, 3), 1, mad.SymbolErrorCounter, 1e6) },
			"sim3:1 counters", "SymbolErrorCounter is full",
		},
		"not in the partition": {func(f *ibtest.Fabric) error { return f.SetPartition(1, allBut3, nil) }, "sim3:1 pkey", "not in partition 0x8001"},
		"a limited member":     {func(f *ibtest.Fabric) error { return f.SetPartition(1, allBut3, []int{3}) }, "sim3:1 pkey", "expect P_Key 0x0001"},
		"a tenant's host":      {func(f *ibtest.Fabric) error { return f.SetPartition(mad.DefaultPKey, nil, nil) }, "", ""},
		"the SM has stopped":   {func(f *ibtest.Fabric) error { f.StopSM(); return nil }, everyPort("sa"), ""},
		"the peer is down":     {func(f *ibtest.Fabric) error { f.SetLink(9, false); return nil }, everyPort("peer"), `knows no node "node9"`},
		"the peer is silent":   {func(f *ibtest.Fabric) error { return f.SetSilent(guid(f, 9), true) }, everyPort("peer"), "no answer from node9 sim9"},
		"the peer has left the partition": {
			func(f *ibtest.Fabric) error { return f.SetPartition(1, []int{1, 2, 3, 4, 5, 6, 7, 8}, nil) },
			everyPort("peer"), "no path to node9 sim9",
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *ibtest.Fabric, host umad.Host) {
				require.NoError(t, f.SetCounter(guid(f, 3), 1, mad.SymbolErrorCounter, 10))
				var saved bytes.Buffer
				require.NoError(t, health.Check(t.Context(), health.Config{Host: host, TakeReading: true}).Reading.Write(&saved))
				since, err := health.ReadReading(&saved)
				require.NoError(t, err)

				require.NoError(t, c.fault(f))
				time.Sleep(time.Second)
				report := health.Check(t.Context(), health.Config{Host: host, Ports: 8, Rate: 100, PKey: 0x8001, Peer: "node9", Since: since})
				assert.Equal(t, c.failed, failed(report))
				if c.failed == "" {
					assert.NoError(t, report.Err())
					return
				}
				assert.ErrorContains(t, report.Err(), c.says)
				assert.Len(t, strings.Split(report.Err().Error(), "\n"), len(report.Failures()))
				for _, r := range report.Failures() {
					assert.NotEmpty(t, r.Fix, r)
				}
			})
		})
	}
}

func TestPortsAreCheckedTogether(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric, host umad.Host) {
		timed := func(cfg health.Config) (string, time.Duration) {
			start := time.Now()
			cfg.Host = host
			return failed(health.Check(t.Context(), cfg)), time.Since(start)
		}
		f.SetFaults(ibtest.Faults{Delay: 50 * time.Millisecond})
		failures, took := timed(health.Config{Peer: "node9"})
		assert.Equal(t, []any{"", 500 * time.Millisecond}, []any{failures, took}, "five round trips")

		f.SetFaults(ibtest.Faults{Loss: 1})
		failures, took = timed(health.Config{Peer: "node9"})
		assert.Equal(t, []any{everyPort("sa"), health.DefaultTimeout}, []any{failures, took})
		failures, took = timed(health.Config{SkipSA: true})
		assert.Equal(t, []any{"", time.Duration(0)}, []any{failures, took})
	})
}

func TestPortsBeyondTheExpectedNumberAreSpare(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric, host umad.Host) {
		f.SetLink(8, false)
		require.NoError(t, f.Degrade(f.GID(7).GUID(), 1, mad.Link{Lanes: 1, Speed: mad.SDR}))
		for want, cfg := range map[string]health.Config{
			"":                                      {Ports: 6, Rate: 100},
			"ports, sim8:1 port-state":              {},
			"ports, sim7:1 rate, sim8:1 port-state": {Ports: 7, Rate: 100},
			"sim10 ports":                           {Only: []string{"sim1", "sim2/1", "sim10"}},
		} {
			cfg.Host = host
			assert.Equal(t, want, failed(health.Check(t.Context(), cfg)))
		}
		assert.Equal(t, "ports", failed(health.Check(t.Context(), health.Config{Host: f.Host()})))
	})
}

func TestASparePortDoesNotHideALinkThatWentDown(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric, host umad.Host) {
		f.SetLink(8, false)
		cfg := health.Config{Host: host, Ports: 6, TakeReading: true}
		cfg.Since = health.Check(t.Context(), cfg).Reading
		require.NoError(t, health.Check(t.Context(), cfg).Err(), "port 8 was down all along")
		f.SetLink(8, true)
		time.Sleep(time.Second)
		require.NoError(t, health.Check(t.Context(), cfg).Err(), "port 8 has come up")
		f.SetLink(3, false)
		assert.Equal(t, "sim3:1 counters", failed(health.Check(t.Context(), cfg)))
	})
}

func TestErrorsThatAreNotThisLinksOnlyWarn(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric, _ umad.Host) {
		cfg := health.Config{Host: f.Host(1), TakeReading: true, SkipSA: true}
		cfg.Since = health.Check(t.Context(), cfg).Reading
		count := func(counter mad.Counter, n uint64) health.Result {
			require.NoError(t, f.SetCounter(f.GID(1).GUID(), 1, counter, n))
			results := health.Check(t.Context(), cfg).Results
			return results[len(results)-1]
		}
		assert.Equal(t, health.Warn, count(mad.PortRcvRemotePhysicalErrors, 3).Status)
		full := count(mad.VL15Dropped, 1e6)
		assert.Equal(t, health.Warn, full.Status)
		assert.Contains(t, full.Finding, "PortRcvRemotePhysicalErrors +3, VL15Dropped is full")
		assert.Equal(t, health.Fail, count(mad.PortRcvErrors, 1).Status)
	})
}

func TestVirtualFunctionsCountOnlyWhereThereIsNoPhysicalPort(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric, _ umad.Host) {
		check := func(cfg health.Config, nodes ...int) string {
			cfg.Host = changedHost{f.Host(nodes...), func(ports []umad.PortInfo) {
				for i, p := range ports {
					ports[i].VirtualFunction = p.Device >= "sim3"
				}
			}}
			return failed(health.Check(t.Context(), cfg))
		}
		f.SetLink(5, false)
		assert.Empty(t, check(health.Config{}, 1, 2, 3, 4, 5), "an unused function is down")
		assert.Equal(t, "ports", check(health.Config{Ports: 2}, 1, 3, 4), "an adapter is lost")
		assert.Empty(t, check(health.Config{Ports: 2}, 3, 4), "in a guest")
		assert.Equal(t, "ports, sim5:1 port-state", check(health.Config{Only: []string{"sim1", "sim5"}}, 1, 5))
	})
}

func TestThePortsOfASubnetShareOneSearchForThePeer(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric, host umad.Host) {
		require.NoError(t, f.SetPartition(0x8001, []int{1, 2}, nil)) // they see every node through the default partition anyway
		require.NoError(t, health.Check(t.Context(), health.Config{Host: host, Peer: "node9"}).Err())
		assert.Equal(t, 8+1, f.Count(mad.MethodGetTable, sa.AttrNodeRecord), "each port asks for the SM's record, and one for all records")
	})
}

func TestPortsInDifferentPartitionsEachFindThePeerThatTheySee(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric, _ umad.Host) {
		require.NoError(t, f.SetPartition(mad.DefaultPKey, nil, nil))
		require.NoError(t, f.SetPartition(0x8001, []int{1, 8}, nil))
		require.NoError(t, f.SetPartition(0x8002, []int{2, 9}, nil))
		store, err := f.Host(8, 9).Ports()
		require.NoError(t, err)
		names := map[mad.GUID]string{store[0].NodeGUID: "store sim8", store[1].NodeGUID: "store sim9"}
		require.NoError(t, health.Check(t.Context(), health.Config{Host: f.Host(1, 2), Peer: "store", Names: names}).Err())
	})
}

// A changedHost shows other things in sysfs than the host that it wraps.
type changedHost struct {
	umad.Host
	change func([]umad.PortInfo)
}

func (h changedHost) Ports() ([]umad.PortInfo, error) {
	ports, err := h.Host.Ports()
	h.change(ports)
	return ports, err
}

func TestOnlyWaysIntoTheSubnetCount(t *testing.T) {
	simulate(t, func(t *testing.T, _ *ibtest.Fabric, host umad.Host) {
		host = changedHost{host, func(p []umad.PortInfo) {
			p[0].LinkLayer, p[1].ManagesNVLink = "Ethernet", true
			p[2].PartOf, p[2].State = p[3].Name(), mad.PortDown
		}}
		report := health.Check(t.Context(), health.Config{Host: host})
		require.NoError(t, report.Err())
		assert.Equal(t, "5 of 5 active", report.Results[0].Finding)
		assert.Equal(t, health.Warn, report.Results[1].Status)
		assert.Contains(t, report.Results[1].Finding, "of its planes sim3:1 is Down")
	})
}

// A lockedHost is one whose umad devices this user may not open.
type lockedHost struct{ umad.Host }

func (lockedHost) OpenListed(umad.PortInfo) (mad.Port, error) { return nil, fs.ErrPermission }

func TestSysfsNeedsNoPrivilegeButAPeerDoes(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric, _ umad.Host) {
		host := lockedHost{changedHost{f.Host(1), func(p []umad.PortInfo) { p[0].Problem = fs.ErrPermission }}}
		cfg := health.Config{Host: host, Rate: 100, PKey: 0x8001}
		report := health.Check(t.Context(), cfg)
		require.NoError(t, report.Err())
		assert.Equal(t, "sim1:1 sa: the port cannot be opened: permission denied", report.Results[len(report.Results)-1].String())
		cfg.Peer = "node9"
		assert.Equal(t, "sim1:1 peer", failed(health.Check(t.Context(), cfg)))
	})
}

func TestACheckThatIsCutShortDoesNotPass(t *testing.T) {
	simulate(t, func(t *testing.T, _ *ibtest.Fabric, host umad.Host) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.Equal(t, everyPort("sa"), failed(health.Check(ctx, health.Config{Host: host})))
	})
}

// savedReading must stay readable by every later release.
const savedReading = `{"time":"2026-12-31T12:00:00Z","ports":[{"name":"mlx5_0:1","guid":"0x0002c90300a1b2c3","errors":{"LinkDownedCounter":2}}]}` + "\n"

func TestASavedReadingIsReadWholeOrNotAtAll(t *testing.T) {
	r, err := health.ReadReading(strings.NewReader(savedReading))
	require.NoError(t, err)
	assert.Equal(t, []health.PortReading{{Name: "mlx5_0:1", GUID: 0x0002c90300a1b2c3, Errors: map[string]uint64{"LinkDownedCounter": 2}}}, r.Ports)
	for _, text := range []string{"", "{}", "null", savedReading[:60], `{"kind":"check"}`} {
		_, err := health.ReadReading(strings.NewReader(text))
		assert.ErrorContains(t, err, "no saved reading", text)
	}
}

func FuzzReadReading(f *testing.F) {
	f.Add(savedReading)
	f.Fuzz(func(t *testing.T, text string) {
		r, err := health.ReadReading(strings.NewReader(text))
		if err != nil {
			return
		}
		var written bytes.Buffer
		require.NoError(t, r.Write(&written))
		again, err := health.ReadReading(&written)
		require.NoError(t, err)
		assert.Equal(t, r.Ports, again.Ports)
	})
}

func TestAPeersAddressWorksUnderAHardenedSA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := ibtest.New(t, ibtest.Config{HardenedSA: true})
		check := func(peer string, key uint64) error {
			return health.Check(t.Context(), health.Config{Host: f.Host(1), Peer: peer, SMKey: key}).Err()
		}
		assert.NoError(t, check(f.LID(3).String(), 0))
		assert.NoError(t, check(f.GID(3).GUID().String(), 0))
		assert.NoError(t, check("node3", ibtest.SMKey))
		assert.ErrorContains(t, check("node3", 0), "hardened SA")
	})
}
