package main

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func load(t *testing.T, files map[string]string) ([]*suite, []labTest) {
	repo := fstest.MapFS{"a/a_test.go": {Data: []byte("func TestLabOne(\nfunc TestLabTwo(\nfunc TestLabel(\n")}}
	for name, text := range files {
		repo[suiteDir+"/"+name+".suite"] = &fstest.MapFile{Data: []byte(text)}
	}
	suites, err := loadSuites(repo, nil)
	require.NoError(t, err)
	tests, err := findLabTests(repo)
	require.NoError(t, err)
	return suites, tests
}

func TestTestWithoutASuiteAndSuiteWithoutATestFail(t *testing.T) {
	suites, tests := load(t, map[string]string{"some": "package: ./a\nskip: Two", "none": "package: ./b"})
	assert.EqualError(t, checkCoverage(suites, tests, true),
		"suite none selects no TestLab function in b\nno file in "+suiteDir+" runs TestLabTwo of a")
	assert.NoError(t, checkCoverage(suites[1:], tests, false))
}

func TestLongestSuiteBootsFirstOnEachOfItsKernels(t *testing.T) {
	suites, tests := load(t, map[string]string{
		"quick": "package: a\r\nrun: One\r\nseconds: 5\r\n",
		"slow":  "# why\npackage: ./a\nrun: Two\nseconds: 90\nkernels: 6.1 6.12",
	})
	names := func(o options) (names []string) {
		boots, err := plan(suites, tests, o)
		require.NoError(t, err)
		for _, b := range boots {
			names = append(names, b.String())
		}
		return names
	}
	assert.Equal(t, []string{"slow@6.1", "slow@6.12", "quick@6.1"}, names(options{}))
	assert.Equal(t, []string{"quick@6.12"}, names(options{run: "One/sub", kernel: "6.12"}))
	_, err := plan(suites, tests, options{run: "Three"})
	assert.ErrorContains(t, err, "no lab test matches")
}

func TestSkippedOrMissingTestFails(t *testing.T) {
	const passed = "--- PASS: TestLabOneMore (0.1s)\n"
	assert.NoError(t, judge(passed, []string{"TestLabOneMore"}))
	assert.EqualError(t, judge(passed, []string{"TestLabOne"}), "TestLabOne did not run")
	assert.EqualError(t, judge(passed+"    --- SKIP: TestLabOneMore/x (0s)\n", []string{"TestLabOneMore"}), "TestLabOneMore/x was skipped")
}

func TestBadSuiteFileNamesItsLine(t *testing.T) {
	for _, line := range []string{"node: 4", "run: (", "seconds: many", "program:", "words"} {
		_, err := parseSuite("s", "package: a\n"+line)
		assert.ErrorContains(t, err, "suite s, line 2", line)
	}
}

func FuzzParseSuite(f *testing.F) {
	f.Add("package: ./a\nrun: x\nprogram: p.c -lm\nkernels: 6.1")
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := parseSuite("s", text); err == nil {
			require.NotEmpty(t, s.kernels)
			for _, program := range s.programs {
				require.NotEmpty(t, program)
			}
		}
	})
}
