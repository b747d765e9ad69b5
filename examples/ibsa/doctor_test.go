package main

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/diagnose"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// cannotOpen makes the port one that sysfs shows, but that cannot be opened.
func (w *world) cannotOpen(problem string, change func(*umad.PortInfo)) {
	p := w.portInfo()
	p.Problem = errors.New(problem)
	change(&p)
	w.host.Ports = func() ([]umad.PortInfo, error) { return []umad.PortInfo{p}, nil }
	w.host.OpenPort = func(string) (mad.Port, error) { return nil, umad.ErrNoPort }
}

func TestDoctorFindsEachFaultAndSaysHowToMendIt(t *testing.T) {
	for name, c := range map[string]struct {
		fault        func(w *world)
		results, fix string
	}{
		"no adapter": {
			func(w *world) { w.host.Ports = func() ([]umad.PortInfo, error) { return nil, nil } },
			"fail skip skip skip skip skip skip skip skip skip skip", "load its driver",
		},
		"no ib_umad": {func(w *world) {
			w.cannotOpen("it has no umad device; load it", func(*umad.PortInfo) {})
			w.host.HasClass = func(name string) bool { return name == "infiniband" }
		}, "fail fail ok ok skip skip skip skip skip skip ok", "modprobe ib_umad"},
		"Ethernet": {
			func(w *world) { w.cannotOpen("Ethernet", func(p *umad.PortInfo) { p.LinkLayer = "Ethernet" }) },
			"ok skip fail skip skip skip skip skip skip skip ok", "choose an InfiniBand port",
		},
		"link down":    {func(w *world) { w.SetLink(here, false) }, "ok ok ok fail ok skip skip ok ok ok ok", "check the cable"},
		"no P_Key":     {func(w *world) { w.SetPKeys(here, 0x8001) }, "ok ok ok ok fail ok skip ok ok ok ok", "partitions.conf"},
		"SM has ended": {func(w *world) { w.StopSM() }, "ok ok ok ok ok fail fail ok ok ok ok", "start opensm"},
		"SM is frozen": {func(w *world) { w.PauseSM() }, "ok ok ok ok ok ok fail ok ok ok ok", "stopped or overloaded"},
		"no events":    {func(w *world) { w.SetEventSource(here, false) }, "ok ok ok ok ok ok ok ok ok warn ok", "uverbs"},
		"no eBPF": {
			func(w *world) { w.host.ProbeEBPF = func() error { return errors.New("no privilege: run as root") } },
			"ok ok ok ok ok ok ok ok ok ok warn", "run as root",
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, testfabric.Config{}, func(w *world) {
				c.fault(w)
				settle(time.Second)
				r := w.ibsa("doctor --json")
				assert.Equal(t, c.results, results(t, r.out), r.out)
				assert.Contains(t, output.Text(column(t, r.out, "fix")), c.fix)
				status := cli.ExitOK
				for _, o := range objects(t, r.out) {
					assert.Equal(t, o["result"] == diagnose.Failed || o["result"] == diagnose.Warned, o["fix"] != nil, o)
					if o["result"] == diagnose.Failed {
						status = cli.ExitFailed
					}
				}
				assert.Equal(t, status, r.status)
			})
		})
	}
}

func TestPortCanBeNamedInAnyWay(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		p, want := w.portInfo(), w.succeed("ports")
		for _, name := range []string{p.Name(), p.Device, p.Device + "/1", p.GUID.String()} {
			assert.Equal(t, want, w.succeed("ports --port "+name))
		}
		assert.Contains(t, w.ibsa("doctor --port "+p.Device+":2").err, "did you mean "+p.Name())
	})
}
