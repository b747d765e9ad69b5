package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	labDir   = "internal/testfabric/lab"
	suiteDir = labDir + "/suites"
)

// A suite is the tests of one boot. docs/internals/lab.md describes its file.
type suite struct {
	name     string
	pkg      string // a folder, from the repository's root
	run      *regexp.Regexp
	skip     *regexp.Regexp // or nil
	kernels  []string
	flags    []string   // for lab run
	programs [][]string // a Go package, a C file and the compiler's arguments, or a package's tests "at" a commit
	tags     string     // Go build tags, which also turn cgo on
	seconds  int        // about how long it takes
}

func parseSuite(name, text string) (*suite, error) {
	s := &suite{name: name, run: regexp.MustCompile(""), kernels: []string{"6.1"}, seconds: 30}
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		key, value, _ := strings.Cut(line, ":")
		if err := s.set(key, strings.TrimSpace(value)); err != nil {
			return nil, fmt.Errorf("suite %s, line %d: %w", name, i+1, err)
		}
	}
	if s.pkg == "" {
		return nil, fmt.Errorf("suite %s names no package", name)
	}
	return s, nil
}

func (s *suite) set(key, value string) (err error) {
	if value == "" {
		return errors.New(`want "key: value"`)
	}
	switch key {
	case "package":
		s.pkg = path.Clean(value)
	case "run":
		s.run, err = regexp.Compile(value)
	case "skip":
		s.skip, err = regexp.Compile(value)
	case "kernels":
		s.kernels = strings.Fields(value)
	case "nodes":
		s.flags = append(s.flags, "--nodes", value)
	case "flags":
		s.flags = append(s.flags, strings.Fields(value)...)
	case "program":
		s.programs = append(s.programs, strings.Fields(value))
	case "tags":
		s.tags = value
	case "seconds":
		s.seconds, err = strconv.Atoi(value)
	default:
		err = fmt.Errorf("unknown key %q: use package, run, skip, kernels, nodes, flags, program, tags or seconds", key)
	}
	return err
}

func (s *suite) selects(t labTest) bool {
	return t.pkg == s.pkg && s.run.MatchString(t.name) && (s.skip == nil || !s.skip.MatchString(t.name))
}

// loadSuites reads the named suites, or all if none is named.
func loadSuites(repo fs.FS, names []string) ([]*suite, error) {
	files, err := fs.Glob(repo, suiteDir+"/*.suite")
	if err != nil {
		return nil, err
	}
	var known []string
	for _, file := range files {
		known = append(known, strings.TrimSuffix(path.Base(file), ".suite"))
	}
	if len(names) == 0 {
		names = known
	}
	var suites []*suite
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		text, err := fs.ReadFile(repo, suiteDir+"/"+name+".suite")
		if err != nil {
			return nil, fmt.Errorf("cannot read suite %q; flags go first, and the suites are: %s", name, strings.Join(known, " "))
		}
		s, err := parseSuite(name, string(text))
		if err != nil {
			return nil, err
		}
		suites = append(suites, s)
	}
	return suites, nil
}

type labTest struct{ pkg, name string }

var labTestDecl = regexp.MustCompile(`(?m)^func (TestLab(?:[^a-z(]\w*)?)\(`)

// findLabTests reads the sources rather than asking the binaries, so that a test hidden by a build tag is missed
// loudly.
func findLabTests(repo fs.FS) ([]labTest, error) {
	var tests []labTest
	err := fs.WalkDir(repo, ".", func(file string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && file != "." && (d.Name()[0] == '.' || d.Name() == "testdata"):
			return fs.SkipDir
		case !strings.HasSuffix(file, "_test.go"):
			return nil
		}
		text, err := fs.ReadFile(repo, file)
		for _, m := range labTestDecl.FindAllSubmatch(text, -1) {
			tests = append(tests, labTest{path.Dir(file), string(m[1])})
		}
		return err
	})
	return tests, err
}

// checkCoverage reports the suites that select no test, and if these are all the suites, the tests that none selects.
func checkCoverage(suites []*suite, tests []labTest, all bool) error {
	var errs []error
	for _, s := range suites {
		if !slices.ContainsFunc(tests, s.selects) {
			errs = append(errs, fmt.Errorf("suite %s selects no TestLab function in %s", s.name, s.pkg))
		}
	}
	for _, t := range tests {
		if all && !slices.ContainsFunc(suites, func(s *suite) bool { return s.selects(t) }) {
			errs = append(errs, fmt.Errorf("no file in %s runs %s of %s", suiteDir, t.name, t.pkg))
		}
	}
	return errors.Join(errs...)
}
