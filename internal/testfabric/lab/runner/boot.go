package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// A boot is one suite on one kernel.
type boot struct {
	*suite
	kernel   string
	tests    []string
	subtests string // a pattern for -test.run, or empty
}

func (b *boot) String() string { return b.name + "@" + b.kernel }

// execute runs the guest and returns all that it printed.
func (b *boot) execute(ctx context.Context, o options, bin, logs string) (string, error) {
	script, err := filepath.Abs(labDir + "/lab")
	if err != nil {
		return "", err
	}
	programs, err := b.linkPrograms(bin)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(logs, 0o755); err != nil {
		return "", err
	}
	log, err := os.Create(filepath.Join(logs, "test.log"))
	if err != nil {
		return "", err
	}

	// Go's limit comes first, since it shows where a test is stuck.
	limit := max(300, 4*b.seconds) * o.count
	args := []string{"run", "--kernel", b.kernel, "--out", logs, "--timeout", strconv.Itoa(limit + 20), "--env", "LAB_BIN=" + programs}
	args = append(args, b.flags...)
	args = append(args, "--", b.binary(bin), "-test.v", fmt.Sprintf("-test.timeout=%ds", limit), fmt.Sprintf("-test.count=%d", o.count))
	if o.bench != "" {
		args = append(args, "-test.run=^$", "-test.benchmem", "-test.bench="+o.bench)
	} else {
		args = append(args, "-test.run=^("+strings.Join(b.tests, "|")+")$/"+b.subtests)
	}
	cmd := command(ctx, script, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = b.pkg, log, log
	err = errors.Join(cmd.Run(), log.Close())
	text, readErr := os.ReadFile(log.Name())
	output := string(text)
	switch {
	case err != nil || readErr != nil:
		return output, errors.Join(err, readErr)
	case o.bench == "":
		return output, judge(output, b.tests)
	case !strings.Contains(output, " ns/op"):
		return output, errors.New("no benchmark ran")
	}
	return output, nil
}

var skipped = regexp.MustCompile(`--- SKIP: (\S+)`)

// judge finds what a test binary's exit status hides: a test that was skipped or never ran.
func judge(output string, tests []string) error {
	if m := skipped.FindStringSubmatch(output); m != nil {
		return fmt.Errorf("%s was skipped", m[1])
	}
	for _, name := range tests {
		if !strings.Contains(output, "--- PASS: "+name+" ") {
			return fmt.Errorf("%s did not run", name)
		}
	}
	return nil
}
