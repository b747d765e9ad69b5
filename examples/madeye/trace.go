package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/ib/snoop/capture"
)

// An entry is an event with all that is printed about it.
type entry struct {
	*snoop.Event
	snoop.Description
	pairing
	number uint64 // counts MADs from 1; 0 for a gap
}

// A tracer takes events from a source to the outputs.
type tracer struct {
	*options
	lines   *bufio.Writer
	capture *capture.Writer // or nil
	pairs   pairer
	summary summary
}

func trace(ctx context.Context, o *options, std cli.Stdio) (err error) {
	var src source
	if o.read != "" {
		src, err = openRecorded(ctx, o, std.In)
	} else {
		src, err = openLive(ctx, o)
	}
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, src.Close()) }()

	t := tracer{options: o, lines: bufio.NewWriterSize(std.Out, 64<<10)}
	if o.write != "" {
		to := std.Out
		if o.write != "-" {
			file, createErr := create(o, std.In) // only now, so that a failure to start leaves an old file alone
			if createErr != nil {
				return createErr
			}
			defer func() { err = cmp.Or(err, file.Close()) }()
			to = file
		}
		t.capture, err = capture.NewWriter(to)
		if err != nil {
			return err
		}
		t.capture.ShowKeys = o.showKeys
	}
	if err := t.flush(); err != nil {
		return err
	}
	if o.read == "" {
		if missing := snoop.Missing(); missing != "" && o.filter.needsTraffic() {
			fmt.Fprintf(std.Err, "madeye: %s\n", missing)
		}
		fmt.Fprintf(std.Err, "madeye: watching %s; press Ctrl-C to stop\n", cmp.Or(o.filter.port, "all ports"))
	}
	err = cmp.Or(t.copy(src), t.flush())
	t.summary.print(std.Err, src)
	return err
}

// create opens the file for -w. A trace shows much of a fabric, so only its owner may read it.
func create(o *options, stdin io.Reader) (*os.File, error) {
	input, _ := os.Stat(o.read)
	if file, ok := stdin.(*os.File); ok && o.read == "-" {
		input, _ = file.Stat()
	}
	if output, err := os.Stat(o.write); err == nil && os.SameFile(input, output) {
		return nil, fmt.Errorf("%s is the capture being read: write to another file", o.write)
	}
	return os.OpenFile(o.write, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
}

func (t *tracer) copy(src source) error {
	var e snoop.Event
	var number uint64
	flush := t.flush
	for t.count == 0 || t.summary.total < t.count {
		if err := src.next(&e, flush); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		next := entry{Event: &e}
		if e.Kind != snoop.Gap {
			number++
			if !src.onPort(&e) || !t.filter.matches(&e) {
				continue
			}
			next.number, next.Description = number, snoop.Describe(&e)
			next.pairing = t.pairs.add(&next)
		}
		t.summary.add(&next)
		if err := t.put(&next); err != nil {
			return err
		}
	}
	return nil
}

func (t *tracer) put(e *entry) (err error) {
	if t.capture != nil {
		if err := t.capture.Write(e.Event); err != nil {
			return err
		}
	}
	switch {
	case t.json:
		err = t.printJSON(e)
	case t.verbose || t.capture == nil:
		_, err = t.lines.Write(t.appendText(t.lines.AvailableBuffer(), e))
	}
	return err
}

func (t *tracer) flush() error {
	err := t.lines.Flush()
	if t.capture != nil {
		err = cmp.Or(t.capture.Flush(), err)
	}
	return err
}
