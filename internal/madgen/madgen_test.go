package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	files, err := filepath.Glob("../../ib/*/" + outputName)
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		have, err := os.ReadFile(file)
		require.NoError(t, err)
		want, err := generate(filepath.Dir(file))
		require.NoError(t, err)
		same := string(want) == strings.ReplaceAll(string(have), "\r\n", "\n")
		assert.True(t, same, "%s is out of date: run go generate ./ib/mad ./ib/sa ./ib/cm", file)
	}
}

// writePackage makes a package with the record R. In fields, a single quote stands for a backquote.
func writePackage(t *testing.T, directive, fields string) (dir string) {
	dir = t.TempDir()
	code := "package p\n//madgen:record " + directive + "\ntype R struct {" + strings.ReplaceAll(fields, "'", "`") + "}\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "r.go"), []byte(code), 0o600))
	return dir
}

func TestBadLayoutsAreRefusedByName(t *testing.T) {
	for _, c := range []struct{ directive, fields, want string }{
		{"size=1", "A uint16", "R: the fields take 16 bits, and the size allows 8"},
		{"mask", "A uint8", "R: a record is a struct with a size"},
		{"size=1 tidy", "A uint8", `unknown directive "tidy"`},
		{"size=2", `A uint8 'mad:"9"'`, "R.A: 9 bits do not fit its type"},
		{"size=2", `A uint8 'mad:"gap=x"'`, `R.A: bad option "gap=x"`},
		{"size=2", `A uint8 'mad:"each"'`, `R.A: bad option "each"`},
		{"size=8", "A int", "R.A: type int has no wire form"},
		{"size=8", "A []byte", "R.A: an array needs a literal length"},
		{"size=8", "A string", "R.A: a string needs a width"},
		{"size=8", "A bool; B [2]byte", "R.B: it does not start on a byte"},
		{"size=9", "A bool; B uint64", "reach no byte boundary"},
		{"size=65 mask", `A [65]uint8 'mad:"each"'`, "65 components"},
	} {
		_, err := generate(writePackage(t, c.directive, c.fields))
		assert.ErrorContains(t, err, c.want)
	}
}

func TestGapsTakeAMaskBitAndWordsCutNoField(t *testing.T) {
	src, err := parseSource(writePackage(t, "size=16 mask",
		`A uint8; B uint32 'mad:"20,gap=4"'; Note int 'mad:"-"'; C uint64; D [2]byte`))
	require.NoError(t, err)
	r, err := layOut(src.decls[0])
	require.NoError(t, err)
	var places [][2]int
	for _, f := range r.fields {
		places = append(places, [2]int{f.offset, f.maskBit})
	}
	assert.Equal(t, [][2]int{{0, 0}, {12, 2}, {32, 3}, {96, 4}}, places)

	words, err := r.words()
	require.NoError(t, err)
	var spans [][2]int
	for _, w := range words {
		spans = append(spans, [2]int{w.start, w.size})
	}
	assert.Equal(t, [][2]int{{0, 4}, {4, 8}, {14, 2}}, spans)
}
