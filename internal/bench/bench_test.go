package main

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// measureFake runs a row whose sides are the peer, played by a script.
func measureFake(t *testing.T, script string, g goal) (string, error) {
	if runtime.GOOS == "windows" {
		t.Skip("needs a shell")
	}
	bin := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(bin, "peer"), []byte("#!/bin/sh\n"+script), 0o755))
	results, err := host.measure(t.Context(), []row{{"r", "work", host, peer("ours", "X"), peer("theirs", "X"), g}}, 3, bin)
	var table strings.Builder
	require.NoError(t, printTable(&table, results))
	return strings.Join(strings.Fields(table.String()), " "), err
}

func TestSidesTakeTurnsAndArePairedByRound(t *testing.T) {
	// The nth run takes n µs, so ours take 1, 4 and 5, and theirs 2, 3 and 6.
	const counting = `echo >>"$0.runs"; echo "BenchmarkXY 1 7 ns/op"; echo "BenchmarkX-2 1 9 cpu-ns/op $(($(wc -l <"$0.runs") * 1000)) ns/op"`
	table, err := measureFake(t, counting, goal{timesTheTime: 0.9})
	require.NoError(t, err)
	assert.Contains(t, table, "| 4.00 µs (1.00-5.00) | 3.00 µs (2.00-6.00) | 0.833 (0.500-1.33) | at most 0.9 times the time | yes |")

	table, err = measureFake(t, counting, goal{timesAsFast: 1.5})
	require.NoError(t, err)
	assert.Contains(t, table, "| 1.20 (0.750-2.00) | 1.5 times as fast | NO |")
}

func TestSideThatFailsOrIsSkippedIsAnError(t *testing.T) {
	_, err := measureFake(t, "echo no response; exit 1", goal{})
	assert.ErrorContains(t, err, "no response")
	_, err = measureFake(t, "echo PASS", goal{})
	assert.ErrorContains(t, err, "0 and 0 results from 3 rounds")
}

func TestRowsAreChosenByPrefix(t *testing.T) {
	chosen, err := choose([]string{"get", "get-one"})
	require.NoError(t, err)
	require.Len(t, chosen, 2)
	assert.Equal(t, "get-16", chosen[1].name)
	_, err = choose([]string{"get", "-rounds"})
	assert.ErrorContains(t, err, `no row starts with "-rounds"`)
}
