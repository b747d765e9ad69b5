// Runner is "lab test": it builds the lab's suites on the host and runs each in a guest of its own.
// It starts in the repository's root.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

type options struct {
	run, bench, kernel, out string
	guests, count           int
	verbose                 bool
}

func main() {
	var o options
	flag.StringVar(&o.run, "run", "", "run only the tests that match this `regexp`")
	flag.StringVar(&o.bench, "bench", "", "run the benchmarks that match this `regexp`, and no tests")
	flag.StringVar(&o.kernel, "kernel", "", "use this kernel `series` instead of each suite's own")
	flag.StringVar(&o.out, "out", "", "keep the logs in this `folder`; by default only a failed run's are kept")
	flag.IntVar(&o.guests, "j", runtime.NumCPU()+1, "guests at a time")
	flag.IntVar(&o.count, "count", 1, "times to run each test in its boot")
	flag.BoolVar(&o.verbose, "v", false, "print the output of suites that pass, too")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: lab test [flags] [SUITE...]")
		flag.PrintDefaults()
	}
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, flag.Args())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, names []string) error {
	if o.guests < 1 || o.count < 1 {
		return errors.New("-j and -count must be at least 1")
	}
	repo := os.DirFS(".")
	suites, err := loadSuites(repo, names)
	if err != nil {
		return err
	}
	tests, err := findLabTests(repo)
	if err != nil {
		return err
	}
	if err := checkCoverage(suites, tests, len(names) == 0); err != nil {
		return err
	}
	boots, err := plan(suites, tests, o)
	if err != nil {
		return err
	}

	work, err := os.MkdirTemp("", "lab-test-")
	if err != nil {
		return err
	}
	defer os.Remove(work)                         // fails, as it should, while logs remain
	if err := os.Chmod(work, 0o755); err != nil { // tests run programs as other users, too
		return err
	}
	bin := filepath.Join(work, "bin")
	defer os.RemoveAll(bin)
	if err := prepare(ctx, boots, bin); err != nil {
		return err
	}
	logs, err := filepath.Abs(cmp.Or(o.out, filepath.Join(work, "logs")))
	if err != nil {
		return err
	}
	if failed := runAll(ctx, boots, o, bin, logs); len(failed) > 0 {
		return fmt.Errorf("failed: %s; the logs are in %s", strings.Join(failed, ", "), logs)
	}
	return os.RemoveAll(filepath.Join(work, "logs"))
}

// plan returns the boots to make, longest first.
func plan(suites []*suite, tests []labTest, o options) ([]*boot, error) {
	top, subtests, _ := strings.Cut(o.run, "/")
	wanted, err := regexp.Compile(top)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	var boots []*boot
	for _, s := range suites {
		var names []string
		for _, t := range tests {
			if s.selects(t) && wanted.MatchString(t.name) {
				names = append(names, t.name)
			}
		}
		if len(names) == 0 {
			continue
		}
		kernels := s.kernels
		if o.kernel != "" {
			kernels = []string{o.kernel}
		}
		for _, kernel := range kernels {
			boots = append(boots, &boot{suite: s, kernel: kernel, tests: names, subtests: subtests})
		}
	}
	if len(boots) == 0 {
		return nil, fmt.Errorf("no lab test matches %q", o.run)
	}
	slices.SortStableFunc(boots, func(a, b *boot) int { return cmp.Compare(b.seconds, a.seconds) })
	return boots, nil
}

// runAll prints each boot's result as it ends, and returns the names of those that failed.
func runAll(ctx context.Context, boots []*boot, o options, bin, logs string) (failed []string) {
	var (
		wg    sync.WaitGroup
		mu    sync.Mutex // guards failed and standard output
		slots = make(chan struct{}, o.guests)
	)
	for _, b := range boots {
		slots <- struct{}{}
		wg.Go(func() {
			defer func() { <-slots }()
			start := time.Now()
			output, err := b.execute(ctx, o, bin, filepath.Join(logs, b.String()))
			mu.Lock()
			defer mu.Unlock()
			if err != nil || o.verbose || o.bench != "" {
				fmt.Print(output)
			}
			if err != nil {
				failed = append(failed, b.String())
				fmt.Printf("FAIL %-28s %4.0fs  %v\n", b, time.Since(start).Seconds(), err)
				return
			}
			fmt.Printf("ok   %-28s %4.0fs\n", b, time.Since(start).Seconds())
		})
	}
	wg.Wait()
	return failed
}
