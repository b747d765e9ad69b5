package diagnose

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/health"
)

// Check is ibsa check.
func Check(ctx context.Context, t *tool.Tool) error {
	if t.Has("pkey") && t.PKey.SamePartition(0) {
		return tool.UsageError("--pkey: %v is no partition", t.PKey)
	}
	cfg := expectations(t)
	cfg.Only, cfg.SkipSA, cfg.TakeReading = chosenPorts(t), t.NoSA, t.Save != ""
	if t.Since != "" {
		var err error
		cfg.Since, err = cli.ReadFile(t.Since, health.ReadReading)
		if isFirstRun := errors.Is(err, fs.ErrNotExist) && filepath.Clean(t.Since) == filepath.Clean(t.Save); err != nil && !isFirstRun {
			return err
		}
	}
	done := t.WaitingFor("the subnet")
	report := health.Check(ctx, cfg)
	done()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	printReport(t, report)
	if t.Save != "" && t.Out.Failure() == nil { // errors that nobody saw must not be lost
		if err := save(t.Save, report.Reading); err != nil {
			return fmt.Errorf("cannot save the reading: %w", err)
		}
	}
	if n := len(report.Failures()); n > 0 {
		return fmt.Errorf("%s failed", cli.Plural(n, "check"))
	}
	return nil
}

func expectations(t *tool.Tool) health.Config {
	return health.Config{
		Ports: t.ExpectedPorts, Rate: t.Params.Rate.Gbps(), PKey: t.PKey, Peer: t.Peer,
		Timeout: t.Timeout, SMKey: t.SMKey, Names: t.Names, Host: t.Machine,
	}
}

// chosenPorts leaves it to the check to fail for a --port that is not there.
func chosenPorts(t *tool.Tool) (names []string) {
	if t.Port == "" {
		return nil
	}
	ports, _ := t.NamedPorts()
	for _, p := range ports {
		if p.LinkLayer == tool.InfiniBand && p.PartOf == "" {
			names = append(names, p.Name())
		}
	}
	if len(names) == 0 {
		return []string{t.Port}
	}
	return names
}

func verdictOf(r health.Result) verdict { return verdict{string(r.Status), r.Finding, r.Fix} }

func resultRow(r health.Result) output.Row {
	return append(output.Row{{"port", output.OrNil(r.Port)}, {"check", r.Check}}, verdictOf(r).row()...)
}

// printReport keeps the text to what a probe should show: the failures, or else one line.
func printReport(t *tool.Tool, report health.Report) {
	isWell := len(report.Failures()) == 0
	for i, r := range report.Results {
		if t.JSON || t.Verbose || r.Status == health.Fail || isWell && (i == 0 || r.Status == health.Warn) {
			t.Out.Either("check", resultRow(r), fmt.Sprintf("%-4s  %v", r.Status, r))
		}
	}
	isUnmade := func(r health.Result) bool { return r.Status == health.Skip && r.Check != "port-state" }
	if i := slices.IndexFunc(report.Results, isUnmade); i >= 0 && isWell && !t.JSON && !t.Verbose {
		t.Note("not all was checked: %v", report.Results[i])
	}
}

// save replaces a file in one step, so that a probe that is killed leaves the earlier reading whole.
func save(name string, reading *health.Reading) error {
	var text bytes.Buffer
	if err := reading.Write(&text); err != nil {
		return err
	}
	if info, err := os.Lstat(name); err == nil && !info.Mode().IsRegular() { // such as a link, or /dev/stdout
		return os.WriteFile(name, text.Bytes(), 0o644)
	}
	file, err := os.CreateTemp(filepath.Dir(name), filepath.Base(name)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name()) // in vain once it is renamed
	_, err = file.Write(text.Bytes())
	if err := errors.Join(err, file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}
