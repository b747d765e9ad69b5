package main

import (
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestHoldersReleaseWhenInterrupted(t *testing.T) {
	for _, line := range []string{"join --create " + someGroup, "join --create", "service --id 1 --name x", "watch", "watch --trap 64,port-up --trap 0x40"} {
		simulate(t, testfabric.Config{}, func(w *world) {
			interrupt := w.start(line + " --json")
			assert.Equal(t, 1, w.held(), line)
			r := interrupt()
			assert.Equal(t, cli.ExitOK, r.status, r.err)
			assert.Equal(t, []any{"held", "released"}, column(t, r.out, "status"))
			assert.Zero(t, w.held())
		})
	}
}

func TestFlagsReachTheSA(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.start("join --create --qkey 7 --sl 3 --mtu 1024 --rate 10 --state send-only-full " + someGroup)
		g, _ := w.Group(someMGID)
		assert.Equal(t, []any{uint32(7), uint8(3), sa.MTU1024, sa.Rate10}, []any{g.QKey, g.SL, g.MTU, g.Rate})
		assert.Equal(t, sa.SendOnlyFullMember, w.JoinState(here, someMGID))
		w.start("service --id 0 --name x --lease forever --pkey 0x7fff")
		require.Len(t, w.Services(), 1)
		assert.Equal(t, sa.LeaseForever, w.Services()[0].Lease)
		assert.Equal(t, cli.ExitUsage, w.ibsa("service --id 1 --name "+strings.Repeat("x", 65)).status)
	})
}

func TestJoinThatFailsReleasesTheEarlierGroups(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.start("join --create " + someGroup)
		r := w.ibsa("join --state non " + someGroup + ",ff12::2")
		assert.Equal(t, cli.ExitFailed, r.status)
		assert.Contains(t, r.err, "add --create or --wait")
		assert.Contains(t, r.out, "released")
		assert.Equal(t, sa.FullMember, w.JoinState(here, someMGID))
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestOutputThatFailsEndsTheHold(t *testing.T) {
	for cause, status := range map[error]int{syscall.EPIPE: cli.ExitOK, syscall.ENOSPC: cli.ExitFailed} {
		simulate(t, testfabric.Config{}, func(w *world) {
			broken := writerFunc(func([]byte) (int, error) { return 0, cause })
			r := runOn(w.t.Context(), &w.host, broken, "join --create "+someGroup)
			assert.Equal(t, status, r.status)
			assert.Equal(t, status == cli.ExitOK, r.err == "", r.err)
			assert.Zero(t, w.held())
		})
	}
}

func TestClosedPipeDoesNotPassOffUnfinishedWorkAsDone(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		closed := writerFunc(func([]byte) (int, error) { return 0, syscall.EPIPE })
		assert.Equal(t, cli.ExitFailed, runOn(w.t.Context(), &w.host, closed, "doctor").status)
		assert.Equal(t, result{}, runOn(w.t.Context(), &w.host, closed, "query nodes"))
	})
}

func TestStalledReaderDoesNotDelayTheRelease(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		reader, writer := io.Pipe()
		interrupt := w.startTo(writer, "join --create "+someGroup)
		assert.Equal(t, 1, w.held())
		go interrupt()
		settle(time.Second)
		assert.Zero(t, w.held())
		_ = reader.Close()
	})
}

func TestWatchPrintsAGapAfterAnSMRestart(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		interrupt := w.start("watch --trap 66 --json")
		w.RestartSM()
		settle(time.Minute)
		out := interrupt().out
		assert.Regexp(t, `(?m)^\{"kind":"gap","time":"[^"]+","port":"[^"]+","trap":66\}$`, out)
		assert.Contains(t, column(t, out, "status"), "restored")
	})
}

func TestGCWaitsForTheDeletesAndSparesTheLiving(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		program := w.program()
		settle(time.Minute) // by when its journal shows that no Set is on its way
		program.Kill()
		w.SetFaults(testfabric.Faults{Delay: 200 * time.Millisecond}) // slow, but nothing is sent twice
		assert.Contains(t, w.succeed("gc"), "Released 3 registrations of 1 dead client")
		assert.Zero(t, w.held())
		assert.Contains(t, w.succeed("gc"), "Found no dead client")

		w.start("join --create --qkey 0x1234 " + someGroup)
		w.program().Kill()
		assert.Contains(t, w.succeed("gc"), "Kept 1 registration")
		assert.Equal(t, 1, w.held())
	})
}

func TestGCFailsWhileTheSAIsSilentAndCanBeRepeated(t *testing.T) {
	for _, withAgent := range []bool{false, true} {
		simulate(t, testfabric.Config{}, func(w *world) {
			if withAgent {
				w.start("agent")
			}
			p := w.program()
			w.PauseSM()
			p.Kill()
			r := w.ibsa("gc --timeout 3")
			assert.Equal(t, cli.ExitFailed, r.status)
			assert.Contains(t, r.err, "3 registrations could not be deleted")
			assert.Contains(t, r.out, someGroup)
			w.ResumeSM()
			assert.Contains(t, w.succeed("gc"), "Nothing is left")
			assert.Zero(t, w.held())
		})
	}
}

func TestAgentTakesOverAndCleansUpAtOnce(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		p := w.program()
		interrupt := w.start("agent --json")
		assert.False(t, p.Stats().Owner)
		assert.Equal(t, 3, w.held())
		p.Kill()
		settle(time.Second)
		assert.Zero(t, w.held())
		w.start("agent")
		r := interrupt()
		assert.Equal(t, cli.ExitOK, r.status)
		assert.Equal(t, []any{"owner", "standby"}, column(t, r.out, "role"))
	})
}

func TestSecondRunDirectoryIsAnError(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.program()
		other := &world{Fabric: w.Fabric, t: w.t}
		w.host.OpenClient = other.openClient
		for _, line := range []string{"agent", "status", "gc", "watch", "doctor"} {
			r := w.ibsa(line)
			assert.Equal(t, cli.ExitFailed, r.status, line)
			assert.Contains(t, r.out+r.err, "give all processes on the port the same", line)
		}
	})
}
