package ibtest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/ibtest"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	_         ibtest.TB = testing.TB(nil)
	oneOfEach           = ibtest.Totals{Groups: 1, Memberships: 1, Services: 1, Subscriptions: 1}
)

func simulate(t *testing.T, story func(*testing.T, *ibtest.Fabric)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { story(t, ibtest.New(t, ibtest.Config{})) })
}

func holdOneOfEach(t *testing.T, c *ib.Client) (*ib.Membership, *ib.Subscription) {
	t.Helper()
	m, err := c.Join(t.Context(), ib.Group{MGID: mgid, Create: &ib.GroupParams{QKey: 7}})
	require.NoError(t, err)
	_, err = c.RegisterService(t.Context(), ib.Service{ID: 1, Name: "one"})
	require.NoError(t, err)
	s, err := c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps})
	require.NoError(t, err)
	return m, s
}

func TestFabricShowsWhatTheSAHolds(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric) {
		c := f.Client(t, 2)
		holdOneOfEach(t, c)
		assert.Equal(t, []ibtest.Member{{Node: 2, State: ib.FullMember}}, f.Members(mgid))
		assert.EqualValues(t, 7, f.Groups()[0].QKey)
		assert.Equal(t, f.GID(2), f.Services()[0].GID)
		assert.Equal(t, []ibtest.Subscription{{Node: 2, Trap: ib.AllTraps}}, f.Subscriptions())
		assert.Equal(t, oneOfEach, f.Totals())
		assert.Equal(t, 1, f.Count(mad.MethodSet, sa.AttrServiceRecord))
		f.ResetCounts()
		assert.Zero(t, f.Count(mad.MethodSet, sa.AttrServiceRecord))
		require.NoError(t, c.Close())
		assert.Zero(t, f.Totals())
	})
}

func TestClientsRecoverFromEachChange(t *testing.T) {
	for name, change := range map[string]func(*testing.T, *ibtest.Fabric, *ib.Client){
		"restart": func(_ *testing.T, f *ibtest.Fabric, _ *ib.Client) { f.RestartSM() },
		"move": func(t *testing.T, f *ibtest.Fabric, c *ib.Client) {
			f.MoveSM(3, ibtest.Silent)
			attr, err := c.Port().Attr()
			require.NoError(t, err)
			require.Equal(t, f.LID(3), attr.SMLID)
		},
		"stop": func(t *testing.T, f *ibtest.Fabric, _ *ib.Client) {
			f.StopSM()
			time.Sleep(time.Minute)
			require.Zero(t, f.Totals())
			f.RestartSM()
		},
		"flap": func(t *testing.T, f *ibtest.Fabric, _ *ib.Client) {
			f.SetLink(1, false)
			time.Sleep(time.Second)
			require.Empty(t, f.Members(mgid))
			f.SetLink(1, true)
		},
		"LID": func(t *testing.T, f *ibtest.Fabric, _ *ib.Client) {
			require.NoError(t, f.SetLID(1, 40))
			require.EqualValues(t, 40, f.LID(1))
			f.RestartSM()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *ibtest.Fabric) {
				c := f.Client(t, 1)
				m, _ := holdOneOfEach(t, c)
				change(t, f, c)
				time.Sleep(time.Minute)
				require.Equal(t, oneOfEach, f.Totals())
				require.Equal(t, ib.Restored, m.State().Status)
			})
		})
	}
}

func TestNewMLIDsMakesMembersReattach(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric) {
		m, _ := holdOneOfEach(t, f.Client(t, 1))
		f.RestartSM(ibtest.NewMLIDs)
		time.Sleep(5 * time.Second)
		require.True(t, m.State().MustReattach())
	})
}

func TestCrashReleasesNothingUntilAnotherClientComes(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric) {
		c := f.Client(t, 1)
		holdOneOfEach(t, c)
		f.Crash(c)
		f.Crash(c)
		time.Sleep(5 * time.Second)
		require.Equal(t, oneOfEach, f.Totals())
		f.Client(t, 1)
		time.Sleep(time.Second)
		require.Zero(t, f.Totals())
	})
}

func TestLostPacketsAreSentAgain(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric) {
		f.SetFaults(ibtest.Faults{Loss: 1})
		time.AfterFunc(3*time.Second, func() { f.SetFaults(ibtest.Faults{}) })
		holdOneOfEach(t, f.Client(t, 1))
		require.Greater(t, f.Count(mad.MethodSet, sa.AttrMCMemberRecord), 1)
	})
}

func TestRaisedTrapReachesASubscriber(t *testing.T) {
	simulate(t, func(t *testing.T, f *ibtest.Fabric) {
		_, s := holdOneOfEach(t, f.Client(t, 1))
		require.NoError(t, f.RaiseTrap(ibtest.NoticeAbout(sa.TrapPortDown, f.GID(3))))
		for e, err := range s.Events(t.Context()) {
			require.NoError(t, err)
			subject, _ := e.Notice.SubjectGID()
			require.Equal(t, f.GID(3), subject)
			break
		}
	})
}

// A recorder is a test that only notes how it is treated.
type recorder struct {
	failures []string
	cleanups []func()
}

func (r *recorder) Helper()                   {}
func (r *recorder) Cleanup(do func())         { r.cleanups = append(r.cleanups, do) }
func (r *recorder) Fatalf(f string, a ...any) { r.Errorf(f, a...) }
func (r *recorder) Errorf(f string, a ...any) { r.failures = append(r.failures, fmt.Sprintf(f, a...)) }

func TestMistakesFailTheTestOrCloseAndNeverPanic(t *testing.T) {
	for name, mistake := range map[string]func(*ibtest.Fabric){
		"LID":         func(f *ibtest.Fabric) { f.LID(4) },
		"GID":         func(f *ibtest.Fabric) { f.GID(-1) },
		"Description": func(f *ibtest.Fabric) { f.Description(4) },
		"Port":        func(f *ibtest.Fabric) { f.Port(4) },
		"SetLink":     func(f *ibtest.Fabric) { f.SetLink(4, false) },
		"MoveSM":      func(f *ibtest.Fabric) { f.MoveSM(4) },
		"SMOption":    func(f *ibtest.Fabric) { f.RestartSM(9) },
		"Crash":       func(f *ibtest.Fabric) { f.Crash(nil) },
		"percent":     func(f *ibtest.Fabric) { f.SetFaults(ibtest.Faults{Loss: 30}) },
		"NaN":         func(f *ibtest.Fabric) { f.SetFaults(ibtest.Faults{Busy: math.NaN()}) },
		"Delay":       func(f *ibtest.Fabric) { f.SetFaults(ibtest.Faults{Delay: -1}) },
	} {
		t.Run(name, func(t *testing.T) {
			var test recorder
			f := ibtest.New(&test, ibtest.Config{})
			mistake(f)
			test.cleanups[0]()
			mistake(f)
			require.Len(t, test.failures, 1, "a test that has ended must not be failed")

			f, err := ibtest.NewFabric(ibtest.Config{})
			require.NoError(t, err)
			mistake(f)
			require.ErrorIs(t, f.Close(), ib.ErrInvalid)
		})
	}
}

func TestBadArgumentsAreErrors(t *testing.T) {
	f, err := ibtest.NewFabric(ibtest.Config{})
	require.NoError(t, err)
	_, err = f.Open(t.Context(), 4)
	require.ErrorContains(t, err, "there is no node 4; the fabric has nodes 0 to 3")
	_, err = f.QP(4, 2, 0)
	require.ErrorIs(t, err, ib.ErrInvalid)
	require.ErrorIs(t, f.SetLID(4, 40), ib.ErrInvalid)
	require.ErrorIs(t, f.SetLID(1, f.LID(2)), ib.ErrInvalid)
	require.ErrorIs(t, f.RaiseTrap(ib.Notice{IsGeneric: true, Type: 0xff}), ib.ErrInvalid)
	require.ErrorContains(t, f.RaiseTrap(ib.Notice{Trap: sa.TrapLinkChanged}), "set IsGeneric")
	require.NoError(t, f.RaiseTrap(ib.Notice{ProducerType: 0x0002c9, Trap: 0x1021}), "a vendor's notice")
	require.NoError(t, f.Close())
	_, err = f.Open(t.Context(), 1)
	require.ErrorIs(t, err, ib.ErrClosed)
	_, err = f.Port(4).Attr()
	require.ErrorIs(t, err, ib.ErrInvalid)

	for _, cfg := range []ibtest.Config{{Nodes: -1}, {Nodes: 1 << 20}, {Topology: strings.NewReader("")}, {Nodes: 2, Topology: strings.NewReader("")}} {
		var test recorder
		ibtest.New(&test, cfg)
		assert.Len(t, test.failures, 1, "%+v", cfg)
	}
}

func TestTopologyNamesTheNodesAndItsBadLine(t *testing.T) {
	text, err := os.ReadFile("../../internal/testfabric/testdata/small.ibnetdiscover")
	require.NoError(t, err)
	assert.Equal(t, "alpha mlx5_0", ibtest.New(t, ibtest.Config{Topology: bytes.NewReader(text)}).Description(0))
	_, err = ibtest.NewFabric(ibtest.Config{Topology: strings.NewReader("#\n#\nSwitch 8 nonsense\n" + string(text))})
	require.ErrorContains(t, err, "line 3")
}

type loggingTest struct {
	*testing.T
	log []string
}

func (l *loggingTest) Logf(f string, a ...any) { l.log = append(l.log, fmt.Sprintf(f, a...)) }

func TestSkippedLinesOfATopologyAreLogged(t *testing.T) {
	test := &loggingTest{T: t}
	ibtest.New(test, ibtest.Config{Topology: strings.NewReader("$ cat net\nHca 1 \"a\"\n[1] \"b\"\nHca 1 \"b\"\n[1] \"a\"")})
	assert.Equal(t, []string{`ibtest: Config.Topology: skipped line 1: "$ cat net" is no part of a topology`}, test.log)
}

func TestRealClusterLoadsHoweverItWasSaved(t *testing.T) {
	text, err := os.ReadFile("../../../shared/outside/ndr-cluster.ibnetdiscover")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("the sample is somebody else's, and is not in the repository")
	}
	require.NoError(t, err)
	for _, saved := range []string{string(text), "\uFEFF" + strings.ReplaceAll(string(text), "\n", "\r\n")} {
		c := ibtest.New(t, ibtest.Config{Topology: strings.NewReader(saved)}).Client(t, 1)
		devices := map[mad.NodeType]int{}
		for r, err := range sa.GetTable(t.Context(), c.SA(), &sa.NodeRecord{}) {
			require.NoError(t, err)
			devices[r.NodeInfo.NodeType]++
		}
		assert.Equal(t, map[mad.NodeType]int{mad.NodeCA: 582, mad.NodeSwitch: 40}, devices)
	}
}

func TestIbsimThatDoesNotRunIsAnError(t *testing.T) {
	sim := ibtest.Ibsim{Socket: fmt.Sprint("madrigal-absent-", os.Getpid())}
	port, err := sim.Port("")
	require.Error(t, err)
	require.True(t, port == nil) //nolint:testifylint // Nil would pass for a nil pointer inside the interface
	_, err = sim.Open(t.Context(), "")
	require.Error(t, err)
}

func TestIbsimClientsOfANodeShareAMembership(t *testing.T) {
	if os.Getenv("SIMFABRIC") == "" {
		t.Skip("needs ibsim and OpenSM; run: .ci/checks/ibsim")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var sim ibtest.Ibsim
	open := func(node string) *ib.Client {
		c, err := sim.Open(ctx, node)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, c.Close()) })
		return c
	}
	first, second, judge := open("h1"), open("h1"), open("h2")
	holdOneOfEach(t, first)
	holdOneOfEach(t, second)
	group := func() error { return judge.SA().Get(ctx, &sa.MCMemberRecord{MGID: mgid}) }
	require.NoError(t, first.Close())
	require.NoError(t, group())
	require.NoError(t, second.Close())
	require.ErrorIs(t, group(), sa.StatusNoRecords)
}
