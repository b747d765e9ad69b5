package topology

import (
	"errors"
	"fmt"
	"io"

	"github.com/madrigal-ib/madrigal/internal/textfile"
)

const (
	maxFileBytes = 64 << 20
	maxLineBytes = 4096
	maxSkipped   = 1 << 16
)

// A SyntaxError is a line of a file that cannot be read, or that contradicts another.
type SyntaxError struct {
	Line int // from 1
	Err  error
}

// Error gives the line's number and the cause.
func (e *SyntaxError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

// Unwrap returns the cause.
func (e *SyntaxError) Unwrap() error { return e.Err }

// SkippedLines are the lines that were left out of a file whose other lines were read.
type SkippedLines []*SyntaxError

// Error gives the number of lines, and the first.
func (s SkippedLines) Error() string {
	switch len(s) {
	case 0:
		return "no line was skipped"
	case 1:
		return "skipped " + s[0].Error()
	}
	return fmt.Sprintf("skipped %d lines, first %v", len(s), s[0])
}

// Unwrap returns each line's error.
func (s SkippedLines) Unwrap() (lines []error) {
	for _, line := range s {
		lines = append(lines, line)
	}
	return lines
}

// A skip is the error of a parser that can do without the line.
type skip struct{ error }

// eachLine calls parse for the lines that are not empty, until it fails with an error that is not a skip.
func eachLine(r io.Reader, parse func(number int, line string) error) (skipped SkippedLines, _ error) {
	lines, err := textfile.Lines(r, maxFileBytes)
	if err != nil {
		return nil, err
	}
	for number, line := range lines {
		if len(line) > maxLineBytes {
			return nil, &SyntaxError{number, fmt.Errorf("it is longer than %d bytes", maxLineBytes)}
		}
		err := parse(number, line)
		if err == nil {
			continue
		}
		var why skip
		if !errors.As(err, &why) {
			return nil, &SyntaxError{number, err}
		}
		if len(skipped) == maxSkipped {
			return nil, fmt.Errorf("more than %d lines cannot be used, first %w", maxSkipped, skipped[0])
		}
		skipped = append(skipped, &SyntaxError{number, why.error})
	}
	return skipped, nil
}

// nothingRead explains a file in which no line was of use.
func nothingRead(what string, skipped SkippedLines) error {
	if len(skipped) == 0 {
		return errors.New(what)
	}
	return fmt.Errorf("%s; it must be UTF-8, or UTF-16 with a byte-order mark; %w", what, skipped[0])
}
