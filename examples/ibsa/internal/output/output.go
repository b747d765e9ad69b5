package output

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"
)

// An Writer is standard output. A write that fails stops the command.
type Writer struct {
	JSON bool
	stop context.CancelCauseFunc

	mu  sync.Mutex // guards the rest
	w   *bufio.Writer
	err error
}

// New returns a Writer that calls stop when a write fails.
func New(w io.Writer, json bool, stop context.CancelCauseFunc) *Writer {
	return &Writer{JSON: json, stop: stop, w: bufio.NewWriter(w)}
}

// Write sends on all that print writes, in one piece.
func (o *Writer) Write(print func(w io.Writer) error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	err := print(o.w)
	if err == nil {
		err = o.w.Flush()
	}
	if errors.Is(err, syscall.EPIPE) {
		o.stop(ErrPipeClosed)
	} else if err != nil {
		o.err = fmt.Errorf("cannot write the output: %w", err)
		o.stop(o.err)
	}
}

// Failure returns the error of a write that failed.
func (o *Writer) Failure() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.err
}

func writeJSON(w io.Writer, kind string, r Row) error {
	b, err := append(Row{{"kind", kind}}, r...).MarshalJSON()
	if err == nil {
		_, err = w.Write(append(b, '\n'))
	}
	return err
}

// Either prints r as JSON, or else the lines, which must be safe for a terminal.
func (o *Writer) Either(kind string, r Row, lines ...string) {
	o.Write(func(w io.Writer) (err error) {
		if o.JSON {
			return writeJSON(w, kind, r)
		}
		_, err = fmt.Fprintln(w, strings.Join(lines, "\n"))
		return err
	})
}

// Event prints something that has just happened: in text, the headline and then the details that have a value.
func (o *Writer) Event(kind, headline string, summary, details Row) {
	now := time.Now()
	line := now.Format("15:04:05.000 ") + headline
	for _, f := range details {
		if f.Value != nil {
			line += " " + f.Name + "=" + strings.ReplaceAll(Text(f.Value), " Gb/s", "Gb/s")
		}
	}
	r := append(Row{{"time", now.UTC().Format("2006-01-02T15:04:05.000000000Z")}}, summary...)
	o.Either(kind, append(r, details...), line)
}

// A Layout says how rows of one kind are shown as text.
type Layout struct {
	Kind string
	// Columns has the names of a table's columns. Text from the fabric goes last, since its width is unknown.
	Columns string
	// brief, if set, makes a row for the table from a full one.
	Brief func(Row) Row
}

// List prints rows as JSON, as a table, or if verbose with a line for each field. It returns their number.
func (o *Writer) List(l Layout, verbose bool, rows iter.Seq[Row]) (n int) {
	columns := strings.Fields(l.Columns)
	o.Write(func(w io.Writer) (err error) {
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		for r := range rows {
			n++
			switch {
			case o.JSON:
				err = writeJSON(w, l.Kind, r)
			case verbose:
				if n > 1 {
					fmt.Fprintln(table)
				}
				for _, f := range r {
					fmt.Fprintf(table, "%s\t%s\n", f.Name, Text(f.Value))
				}
			default:
				if n == 1 {
					fmt.Fprintln(table, strings.ToUpper(strings.Join(columns, "\t")))
				}
				if l.Brief != nil {
					r = append(l.Brief(r), r...)
				}
				cells := make([]string, len(columns))
				for i, name := range columns {
					cells[i] = Text(r.Get(name))
				}
				fmt.Fprintln(table, strings.Join(cells, "\t"))
			}
			if err != nil {
				return err
			}
		}
		return table.Flush()
	})
	return n
}

// ErrPipeClosed is why a command stops when nobody reads its output.
var ErrPipeClosed = errors.New("stopped before the end, since the output pipe was closed")
