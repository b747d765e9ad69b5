package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	labScript = "internal/testfabric/lab/lab"
	simScript = "internal/testfabric/ibsim/simfabric"
	maxRounds = 50
	// roundSeconds is far more than a round takes in the lab.
	roundSeconds = 300
)

// A place is where both sides of a row run.
type place string

const (
	host  place = "host"
	ibsim place = "ibsim"
	lab   place = "lab"
)

// programs says what each is built from. A test binary runs in its package's folder.
var programs = map[string]string{
	"peer":     "internal/testfabric/ibsim/testdata/peer.c",
	"sa":       "ib/sa",
	"snoop":    "ib/snoop",
	"workload": "internal/bench/workload",
}

// command returns a command that is asked to stop, so that it can end its guest or simulator, when ctx ends.
func command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay, cmd.Stderr = 10*time.Second, os.Stderr
	return cmd
}

func build(ctx context.Context, rows []row, bin string) error {
	for name, source := range programs {
		args := []string{"go", "test", "-c", "-vet=off", "-o", filepath.Join(bin, name), "./" + source}
		advice := ""
		if name == "peer" {
			args = []string{"cc", "-O2", "-Wall", "-o", filepath.Join(bin, name), source, "-libmad", "-libumad"}
			advice = "; install its packages with: .ci/run setup"
		} else if !slices.ContainsFunc(rows, func(r row) bool { return r.ours.program == name }) {
			continue
		}
		cmd := command(ctx, args...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("building %s: %w%s", source, err, advice)
		}
	}
	return nil
}

// commandLine runs s from the top of the repository, with the programs in $LAB_BIN.
func (p place) commandLine(s side) string {
	line := `"$LAB_BIN/` + s.program + `" ` + s.args
	switch {
	case s.program != "peer":
		return "cd " + programs[s.program] + " && " + line
	case p == ibsim:
		return `cd "$SIMFABRIC_DIR" && ibsim-run ` + line // the shim writes where it runs
	case p == lab:
		return "PEER_CA=vhca1 " + line
	}
	return line
}

// script runs each command once in every round, after a line that names it. Even rounds run backwards, so that
// neither side always goes first.
func (p place) script(rows []row, rounds int) string {
	var lines []string
	for _, r := range rows {
		for _, s := range []side{r.ours, r.beside} {
			if line := p.commandLine(s); !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
		}
	}
	var script strings.Builder
	script.WriteString("set -e\n")
	for round := range rounds {
		fmt.Fprintf(&script, "echo '%s: round %d of %d' >&2\n", p, round+1, rounds)
		for _, line := range lines {
			fmt.Fprintf(&script, "cat <<'END'\n%s%s\nEND\n(%s)\n", commandMark, line, line)
		}
		slices.Reverse(lines)
	}
	return script.String()
}

// measure runs those of rows that belong in p.
func (p place) measure(ctx context.Context, rows []row, rounds int, bin string) ([]result, error) {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.place != p })
	if len(rows) == 0 {
		return nil, nil
	}
	script := filepath.Join(bin, string(p)+".sh")
	if err := os.WriteFile(script, []byte(p.script(rows, rounds)), 0o644); err != nil {
		return nil, err
	}
	wrapper := map[place][]string{
		ibsim: {simScript},
		// The guest's clock counts instructions. By the host's, a row would mostly measure what QEMU charges for a switch of threads.
		lab: {"env", "LAB_ICOUNT=0", labScript, "run", "--timeout", strconv.Itoa(rounds * roundSeconds), "--"},
	}[p]
	output, err := command(ctx, append(wrapper, "env", "LAB_BIN="+bin, "sh", script)...).Output()
	if err != nil {
		last := max(strings.LastIndex(string(output), commandMark), 0)
		return nil, fmt.Errorf("%s: %w\n%s", p, err, output[last:])
	}
	return p.results(rows, rounds, string(output))
}
