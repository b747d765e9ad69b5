package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func TestMain(m *testing.M) {
	lab.Roles{"ibsa": func(args []string) error {
		os.Args = append(os.Args[:1], args...)
		main()
		return nil
	}}.Play()
	os.Exit(m.Run())
}

func finish(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	var out, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		require.NoError(t, err)
	}
	return result{cmd.ProcessState.ExitCode(), out.String(), stderr.String()}
}

func TestHostWithNoAdapterIsToldWhatToDo(t *testing.T) {
	if ports, _ := umad.Ports(); len(ports) > 0 {
		t.Skip("this host has an adapter")
	}
	dir := filepath.Join(t.TempDir(), "run")
	r := finish(t, lab.Self(t, "ibsa", "doctor", "--run-dir", dir))
	assert.Equal(t, cli.ExitFailed, r.status)
	assert.Regexp(t, `^fail +modules .*no RDMA adapter.*\n +To mend: .*modprobe.*\n(skip .*\n){10}$`, r.out)
	for _, command := range []string{"ports", "counters", "status", "agent"} {
		r := finish(t, lab.Self(t, "ibsa", command, "--run-dir", dir))
		assert.Equal(t, cli.ExitFailed, r.status)
		assert.Regexp(t, "no RDMA adapter.*ibsa doctor", r.err)
	}
	assert.NoDirExists(t, dir)
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	// systemd-analyze would take a colon in the instance for an alias.
	verifyUnit(t, "madrigal-agent@.service", "madrigal-agent@mlx5_0.service", "%i")
	verifyUnit(t, "madrigal-agent.service", "madrigal-agent.service", "")
}

// Kubernetes removes a DaemonSet's pod from a node that no longer matches its required affinity.
func TestTheDaemonSetLeavesANodeWhileItsDriverIsReplaced(t *testing.T) {
	content, err := os.ReadFile("daemonset.yaml")
	require.NoError(t, err)
	var node any
	require.NoError(t, yaml.Unmarshal(content, &node))
	for _, key := range strings.Fields("spec template spec affinity nodeAffinity requiredDuringSchedulingIgnoredDuringExecution") {
		require.Contains(t, node, key)
		node = node.(map[string]any)[key]
	}
	got, err := yaml.Marshal(node)
	require.NoError(t, err)
	// NotIn also matches a node without the label, as in a cluster that has no Network Operator.
	assert.YAMLEq(t, `nodeSelectorTerms: [matchExpressions: [{key: network.nvidia.com/operator.mofed.wait, operator: NotIn, values: ["true"]}]]`, string(got))
}

func verifyUnit(t *testing.T, name, instance, port string) {
	const installed = "/usr/local/bin/ibsa"
	content, err := os.ReadFile(name)
	require.NoError(t, err)
	_, line, _ := strings.Cut(string(content), "\nExecStart="+installed)
	line, _, _ = strings.Cut(line, "\n")
	o, err := parseOptions(strings.Fields(line))
	require.NoError(t, err)
	require.NotNil(t, o.command)
	assert.Equal(t, []string{"agent", port}, []string{o.command.name, o.Port})

	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		t.Skip("systemd-analyze is not installed")
	}
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(strings.Replace(string(content), installed, "/bin/true", 1)), 0o644))
	r := finish(t, exec.Command("systemd-analyze", "verify", filepath.Join(dir, instance)))
	assert.Zero(t, r.status, r.err)
	assert.NotContains(t, r.err, "madrigal-agent") // a misspelt key is only a warning
}
