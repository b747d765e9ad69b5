package topology_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func TestIbsimNameMapsGiveTheNamesThatIbnetdiscoverShows(t *testing.T) {
	simfabric(t)
	s := startIbsim(t, "Hca 1 \"a\"\n[1] \"s\"[1]\n\nswitchguid=0x100\nSwitch 1 \"s\"\n[1] \"a\"[1]\n")
	file := filepath.Join(t.TempDir(), "names")
	for text, want := range sloppyNames {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		assert.Equal(t, want, read(t, s.run(t, "ibnetdiscover", "--node-name-map", file)).Node(0x100).Name, text)
	}
}

// withoutLIDRoutedSMPs is a port on a fabric that does not carry those.
type withoutLIDRoutedSMPs struct{ mad.Port }

type discarding struct{ mad.Transport }

func (discarding) Send(context.Context, *mad.Packet) error { return nil }

func (p withoutLIDRoutedSMPs) Register(a mad.Agent) (mad.Transport, error) {
	t, err := p.Port.Register(a)
	if err == nil && a.Class == mad.ClassSMP {
		return discarding{t}, nil
	}
	return t, err
}

func TestIbsimEveryNodeIsReachedAlongOpenSMsRoutesWithoutSMPsByLID(t *testing.T) {
	s := simfabric(t)
	smp, err := mad.DialSMP(withoutLIDRoutedSMPs{s.open(t)}, mad.SMPConfig{})
	require.NoError(t, err)
	defer smp.Close()
	for _, n := range read(t, s.run(t, "ibnetdiscover")).Nodes {
		info, err := smp.NodeInfo(t.Context(), n.Ports[0].LID)
		require.NoError(t, err)
		require.Equal(t, n.GUID, info.NodeGUID)
	}
}

func TestIbsimWithATenthOfTheHostsSilentEveryOtherIsFoundAndRead(t *testing.T) {
	s := simfabric(t)
	port := s.open(t)
	whole := discover(t, port, directly)
	const first, silent = 10, 100
	setLoss := func(percent, want int) {
		for host := first; host < first+silent; host++ {
			lab.Run(t, os.Getenv("SIMFABRIC"), "console", fmt.Sprintf(`Error "h%d"[1] %d`, host, percent))
		}
		lab.Await(t, "ibsim to set the losses", func() bool { return strings.Count(s.run(t, "ibnetdiscover"), "\nCa\t") == want })
	}
	hosts := strings.Count(written(t, whole), "\nCa\t")
	setLoss(100, hosts-silent)
	defer setLoss(0, hosts)

	g := partial(t, port, directly)
	assert.Len(t, g.Problems, silent)
	assert.Equal(t, records(s.run(t, "ibnetdiscover")), records(written(t, g)))

	var targets []mad.PerfTarget
	for _, c := range whole.Cables {
		targets = append(targets, c.A.PerfTarget(), c.B.PerfTarget())
	}
	perf, err := mad.DialPerf(port, mad.ClientConfig{Window: 32, Attempts: 2, Fixed: true})
	require.NoError(t, err)
	defer perf.Close()
	readings := slices.Collect(perf.Sweep(t.Context(), targets, mad.SweepOptions{}))
	assert.Len(t, slices.DeleteFunc(readings, func(r mad.Reading[mad.Counts]) bool { return r.Err == nil }), silent)
}

// shownRecords lists the nodes, ports and cables of g that the SA shows to a port. It asks for them one by one, since
// ibsim carries no tables.
func shownRecords(t *testing.T, port mad.Port, g *topology.Graph) (shown []string) {
	client, err := sa.Dial(port, sa.Config{})
	require.NoError(t, err)
	defer client.Close()
	ask := func(what string, p *topology.Port, rec sa.Record, zeroes ...any) {
		if err := client.Get(t.Context(), rec, zeroes...); !errors.Is(err, sa.StatusNoRecords) {
			require.NoError(t, err)
			shown = append(shown, fmt.Sprint(what, " ", p))
		}
	}
	for p := range g.Ports() {
		info := sa.PortInfoRecord{EndportLID: p.LID, PortNum: p.Number}
		ask("port", p, &info, &info.PortNum)
		if p == p.Node.Ports[0] {
			ask("node", p, &sa.NodeRecord{LID: p.LID})
		}
		if p.Cable != nil {
			ask("cable", p, &sa.LinkRecord{FromLID: p.LID, FromPort: p.Number})
		}
	}
	return shown
}

// .ci/checks/ibsim runs this on six hosts, with the partitions of rentOut and the switches as limited members.
func TestTenantsOnIbsimAreShownWhatTheTestFabricShowsThem(t *testing.T) {
	s := simfabric(t)
	g := discover(t, s.open(t), directly)
	layout, err := testfabric.ParseTopology(strings.NewReader(written(t, g)))
	require.NoError(t, err)
	f := testfabric.New(testfabric.Config{Topology: layout})
	defer f.Close()
	rentOut(f)
	f.SetSwitchPKeys(limitedDefault)
	for node := range f.Nodes() {
		s.Node = f.Description(node)
		assert.Equal(t, shownRecords(t, s.open(t), g), shownRecords(t, f.Port(node), g), s.Node)
	}
}
