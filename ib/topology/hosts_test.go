package topology_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// cabled makes a graph from lines such as "leaf = h1|h2|spine". The names before "=" are the switches.
func cabled(t testing.TB, lines ...string) *topology.Graph {
	ports, isSwitch := map[string][]string{}, map[string]bool{}
	var names []string
	for _, line := range lines {
		a, peers, _ := strings.Cut(line, " = ")
		isSwitch[a] = true
		for b := range strings.SplitSeq(peers, "|") {
			for _, name := range []string{a, b} {
				if b != "" && ports[name] == nil {
					names, ports[name] = append(names, name), []string{}
				}
			}
			if b != "" {
				m, n := len(ports[a])+1, len(ports[b])+1
				ports[a], ports[b] = append(ports[a], fmt.Sprintf("[%d] %q[%d]", m, b, n)), append(ports[b], fmt.Sprintf("[%d] %q[%d]", n, a, m))
			}
		}
	}
	var text strings.Builder
	for _, name := range names {
		fmt.Fprintf(&text, "%s %d %q\n%s\n\n", map[bool]string{true: "Switch", false: "Hca"}[isSwitch[name]], len(ports[name]), name, strings.Join(ports[name], "\n"))
	}
	return read(t, text.String())
}

var slurmLine = regexp.MustCompile(`^SwitchName=([\w.-]{1,64}) (Nodes|Switches)=([\w.-]+(?:,[\w.-]+)*)$`)

// slurmLines returns the lines that are no comments, once it has held them to the rules of topology.conf(5).
func slurmLines(t *testing.T, g *topology.Graph) (lines []string) {
	t.Helper()
	var text strings.Builder
	require.NoError(t, g.WriteSlurm(&text))
	defined := map[string]bool{}
	for line := range strings.SplitSeq(strings.TrimSuffix(text.String(), "\n"), "\n") {
		require.False(t, strings.HasSuffix(line, `\`), line)
		if strings.HasPrefix(line, "#") {
			continue
		}
		parts := slurmLine.FindStringSubmatch(line)
		require.NotNil(t, parts, line)
		for child := range strings.SplitSeq(parts[3], ",") {
			require.True(t, parts[2] == "Nodes" || defined[child], line)
		}
		require.False(t, defined[parts[1]], line)
		defined[parts[1]], lines = true, append(lines, strings.TrimPrefix(line, "SwitchName="))
	}
	return lines
}

func TestAHostIsTheFirstWordOfAnAdapterThatItHasNamed(t *testing.T) {
	g := cabled(t, "leaf = n1 mlx5_0|n1 mlx5_1|n2.example.org HCA-1|n3|Mellanox Technologies Aggregation Node|"+
		"MT4129 ConnectX7   Mellanox Technologies|QLogic Infiniband HCA|localhost HCA-1|localhost.localdomain mlx5_0|(none) HCA-1|HCA-2|a,b mlx5_0")
	hosts, unnamed := g.Hosts()
	assert.Equal(t, []string{"{n1 [n1 mlx5_0 n1 mlx5_1]}", "{n2.example.org [n2.example.org HCA-1]}", "{n3 [n3]}"}, texts(hosts))
	assert.Len(t, unnamed, 7)

	g.Rename(map[mad.GUID]string{unnamed[0].GUID: "n3 mlx5_1"})
	hosts, _ = g.Hosts()
	assert.Len(t, hosts[2].Adapters, 2)
}

func TestFindTakesNamesAndAddresses(t *testing.T) {
	g := cabled(t, "MF0;leaf7:MQM9700/U1 = n1 mlx5_0|n1 mlx5_1|c1|c1 mlx5_1")
	port := named(g, "n1 mlx5_1").Port(1)
	port.LID, port.LMC = 192, 1
	for text, want := range map[string]string{
		"n1": "[n1 mlx5_0[1] n1 mlx5_1[1]]", " N1 MLX5_0\n": "[n1 mlx5_0[1]]", "c1": "[c1[1]]", "leaf7": "[MF0;leaf7:MQM9700/U1[0]]",
		"192": "[n1 mlx5_1[1]]", "0xc1": "[n1 mlx5_1[1]]", port.GUID.String(): "[n1 mlx5_1[1]]", port.Node.GUID.String(): "[n1 mlx5_1[1]]",
		mad.MakeGID(0xfe80<<48, port.GUID).String(): "[n1 mlx5_1[1]]",
	} {
		found, err := g.Find(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, fmt.Sprint(found), text)
	}
	for text, isAbsent := range map[string]bool{"n": true, "194": true, "0x0002c90300a1b2c3": true, "": false, "0": false, "0012": false, "fe80:::1": false} {
		_, err := g.Find(text)
		require.Error(t, err, text)
		assert.Equal(t, isAbsent, errors.Is(err, topology.ErrNoNode), text)
	}
}

func FuzzFind(f *testing.F) {
	for _, text := range []string{"h1", "3", "0x2c90300a1b2c3", "fe80::1"} {
		f.Add(text)
	}
	g := read(f, fatTree(2, "4xEDR"))
	f.Fuzz(func(t *testing.T, text string) {
		found, err := g.Find(text)
		assert.Equal(t, err == nil, len(found) > 0)
	})
}

// shapes are subnets with their tiers and the lines of their topology.conf.
var shapes = map[string]struct {
	cables []string
	tiers  string
	slurm  []string
}{
	"three levels": {
		[]string{"l1 = a|s1", "l2 = b|s1", "l3 = c|s2", "s1 = core", "s2 = core", "core = "}, "[[l1 l2 l3] [s1 s2] [core]]",
		[]string{"l1 Nodes=a", "l2 Nodes=b", "l3 Nodes=c", "s1 Switches=l1,l2", "s2 Switches=l3", "core Switches=s1,s2"},
	},
	"two rails, and SHARP in the spine": {
		[]string{"l1 = a 0|b 0|s", "l2 = a 1|b 1|s", "s = Mellanox Technologies Aggregation Node"}, "[[l1 l2] [s]]",
		[]string{"l1 Nodes=a,b", "l2 Nodes=a,b", "s Switches=l1,l2"},
	},
	"a manager on a spine, a thin leaf and an empty one": {
		[]string{"l1 = a|b|c|d|s1|s2", "l2 = e|s1|s2", "l3 = s1|s2", "s1 = ufm", "s2 = "}, "[[l1 l2 l3] [s1 s2]]",
		[]string{"l1 Nodes=a,b,c,d", "l2 Nodes=e", "s1--hosts Nodes=ufm", "s1 Switches=l1,l2,s1--hosts", "s2 Switches=l1,l2"},
	},
	"a ring": {
		[]string{"x = a|y", "y = b|z", "z = c|x"}, "[[x y z]]",
		[]string{"x Nodes=a", "y Nodes=b", "z Nodes=c", "root--0 Switches=x,y,z"},
	},
	"names that Slurm could not take": {
		[]string{"MF0;rack 1 [a]:MQM9700/U1 = a|Quantum Mellanox", "Quantum, Mellanox = b|Quantum Mellanox", "Quantum Mellanox = "},
		"[[MF0;rack 1 [a]:MQM9700/U1 Quantum, Mellanox] [Quantum Mellanox]]",
		[]string{
			"rack-1-a Nodes=a", "switch--0x0000000000200002 Nodes=b",
			"switch--0x0000000000200001 Switches=rack-1-a,switch--0x0000000000200002",
		},
	},
}

func TestTiersAndSlurmsFileFollowTheShapeOfTheSubnet(t *testing.T) {
	for name, shape := range shapes {
		g := cabled(t, shape.cables...)
		assert.Equal(t, shape.tiers, fmt.Sprint(g.Tiers()), name)
		assert.Equal(t, shape.slurm, slurmLines(t, g), name)
	}
}

func TestSlurmsFileIsNotWrittenWithNoHostAndTakesNoSyntaxFromNames(t *testing.T) {
	g := cabled(t, "leaf = a|localhost")
	g.Rename(map[mad.GUID]string{named(g, "localhost").GUID: "\nSwitchName=x Nodes=y\\", named(g, "leaf").GUID: "leaf#\\"})
	assert.Equal(t, []string{"leaf Nodes=a"}, slurmLines(t, g))

	var text strings.Builder
	assert.ErrorContains(t, cabled(t, "leaf = localhost").WriteSlurm(&text), "rdma-ndd")
	assert.Empty(t, text.String())
}

func TestRealClusterHasItsHostsAndTiers(t *testing.T) {
	text, err := os.ReadFile("../../../shared/outside/ndr-cluster.ibnetdiscover")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("the sample is somebody else's, and is not in the repository")
	}
	require.NoError(t, err)
	g := read(t, string(text))
	hosts, unnamed := g.Hosts()
	assert.Len(t, unnamed, 69+3, "the firmware's default, and localhost")
	adapters := 0
	for _, h := range hosts {
		adapters += len(h.Adapters)
	}
	assert.Equal(t, 582-40-len(unnamed), adapters)

	tiers := g.Tiers()
	require.Len(t, tiers, 2)
	for level, word := range []string{"IBLEAF", "IBSPINE"} {
		for _, n := range tiers[level] {
			assert.Contains(t, n.Name, word)
		}
	}
	assert.Len(t, slurmLines(t, g), 40)
}
