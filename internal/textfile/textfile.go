// Package textfile reads the lines of a file that a person has edited, or has saved from a terminal.
package textfile

import (
	"fmt"
	"io"
	"iter"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/encoding"
	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// terminalCodes matches what a terminal's log adds to a line: colours and modes, and the window's title.
var terminalCodes = regexp.MustCompile("\x1b\\[[0-9;?]*[mKhl]|\x1b\\][^\a\n]*\a")

// spacing takes a lone CR for a line end too, or a comment would swallow the rest of such a file.
var spacing = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\u00a0", " ")

// Lines reads at most limit bytes, and returns the lines that are not empty, trimmed and numbered from 1. The file is
// UTF-8, or UTF-16 with a byte-order mark.
func Lines(r io.Reader, limit int) (iter.Seq2[int, string], error) {
	raw, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > limit {
		return nil, fmt.Errorf("it is longer than %d MiB", limit>>20)
	}
	decoded, _, err := transform.Bytes(xunicode.BOMOverride(encoding.Nop.NewDecoder()), raw)
	if err != nil {
		return nil, err
	}
	text := terminalCodes.ReplaceAllLiteralString(spacing.Replace(string(decoded)), "")
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(text) {
			number++
			line = strings.TrimFunc(line, isPadding)
			if line != "" && !yield(number, line) {
				return
			}
		}
	}, nil
}

// isPadding includes the byte-order mark, which ends up inside files that were joined.
func isPadding(r rune) bool {
	const byteOrderMark, dosEOF = '\uFEFF', '\x1a'
	return unicode.IsSpace(r) || r == byteOrderMark || r == dosEOF
}
