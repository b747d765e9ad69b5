//go:build linux

package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func TestLabMetricsAgreeWithPerfqueryAndOutliveTheSM(t *testing.T) {
	lab.Require(t)
	lab.Run(t, "ip", "link", "set", "lo", "up")
	agent := exec.Command(lab.Program(t, "ibsa"), "agent", "--serve-paths", "--port", lab.Port(1))
	lab.Start(t, agent).Expect("serving the paths")
	exporter := exec.Command(lab.Program(t, "ibexporter"), "--fabric", "--port", lab.Port(1), "--timeout", "30s")
	lab.Start(t, exporter).Expect("serving")
	expect := func(lines ...string) {
		t.Helper()
		text := get(t, "http://127.0.0.1:9877/metrics")
		for _, line := range lines {
			assert.Contains(t, text, "\n"+line+"\n")
		}
	}

	lab.LinkDown(t, 3)()
	judged := lab.Run(t, "perfquery", "-C", lab.Device(1), "-t", "10000", lab.LID(t, 3).String(), "1")
	downs := regexp.MustCompile(`LinkDownedCounter:\.+([1-9]\d*)`).FindStringSubmatch(judged)[1]
	local := `ib_host_port_link_downs_total{port="vhca3:1"} ` + downs
	expect("ib_fabric_complete 1", fmt.Sprint(`ib_fabric_nodes{type="CA"} `, lab.Nodes()), local,
		fmt.Sprintf(`ib_port_link_downs_total{node_guid="%v",port="1"} %s`, lab.GUID(3)-1, downs),
		`ib_host_port_link_bytes_per_second{port="vhca1:1"} 5e+09`, `ib_agent_clients{port="vhca1:1"} 2`, "ib_path_service_up 1")

	lab.KillSM(t)
	expect("ib_fabric_up 0", local, `ib_agent_up{port="vhca1:1"} 1`)
}

func TestLabAnNVLinkPortIsAskedForItsErrorsOnlyIfNamedAndThenOnce(t *testing.T) {
	lab.Require(t)
	unnamed, named, excluded := lab.ManageNVLink(t, 0), lab.ManageNVLink(t, 1), lab.Device(2)
	exporter := exec.Command(lab.Program(t, "ibexporter"), "--listen", "127.0.0.1:9878", "--include", lab.Device(1), "--exclude", excluded)
	lab.Start(t, exporter).Expect("serving")
	for range 3 {
		text := get(t, "http://127.0.0.1:9878/metrics")
		assert.NotContains(t, text, lab.Device(0))
		assert.NotContains(t, text, excluded)
		assert.Contains(t, text, `ib_host_port_receive_bytes_total{port="vhca1:1"}`)
		assert.NotContains(t, text, `ib_host_port_symbol_errors_total{port="vhca1:1"}`)
		assert.Contains(t, text, `ib_host_port_symbol_errors_total{port="vhca3:1"}`)
	}
	assert.Equal(t, []int{0, 1}, []int{unnamed(), named()})
}
