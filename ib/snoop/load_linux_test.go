package snoop

import (
	"bytes"
	"os"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// Nothing is loaded here: the objects are only parsed.
func TestBothObjectsHaveEveryHookAndNeedNoKernelBTF(t *testing.T) {
	for _, arch := range []string{"amd64", "arm64"} {
		elf, err := objects.ReadFile("bpf/snoop_" + arch + ".o")
		require.NoError(t, err)
		spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(elf))
		require.NoError(t, err)
		for _, hook := range append((&Config{Traffic: true, Failures: true, Retries: true, outsiders: true}).hooks(), sampleHook) {
			require.Contains(t, spec.Programs, hook.program)
			for _, instruction := range spec.Programs[hook.program].Instructions {
				assert.Nil(t, btf.CORERelocationMetadata(&instruction))
			}
		}
	}
}

// The lab's kernels take "module:function", so nothing else reaches the way round for those that do not.
func TestLabKprobeByAddressPicksTheModule(t *testing.T) {
	lab.Require(t)
	fd, err := thisHost().openKprobeByAddress("ib_umad", ambiguousFunction)
	require.NoError(t, err)
	defer unix.Close(fd)
	assert.Regexp(t, `send_handler\+0x\w+ +ib_umad`, lab.Run(t, "cat", "/sys/kernel/debug/kprobes/list"))
}

// The lab has no kernel with RDMA built in. Without the modules' names, its symbols look like those of one.
func TestLabNeighboursTellTheSendHandlersApart(t *testing.T) {
	lab.Require(t)
	kallsyms, err := os.ReadFile("/proc/kallsyms")
	require.NoError(t, err)
	builtIn := bytes.Clone(kallsyms)
	for module := range neighbours {
		builtIn = bytes.ReplaceAll(builtIn, []byte("\t["+module+"]"), nil)
	}
	for _, hook := range failureHooks {
		want, err := findFunction(bytes.NewReader(kallsyms), hook.module, hook.target)
		require.NoError(t, err)
		got, err := findFunction(bytes.NewReader(builtIn), hook.module, hook.target)
		require.NoError(t, err)
		assert.Equal(t, want, got, hook.module)
	}
}
