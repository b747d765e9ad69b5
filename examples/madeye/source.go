package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/ib/snoop/capture"
)

// A source gives events until io.EOF. It calls flush before a long wait, so that output is buffered yet never stale.
type source interface {
	next(e *snoop.Event, flush func() error) error
	// onPort says whether e passes --port.
	onPort(e *snoop.Event) bool
	// skipped is the number of packets that were not MADs.
	skipped() int
	// countsLosses says whether every loss shows as a Gap.
	countsLosses() bool
	Close() error
}

// live is this host.
type live struct {
	*snoop.Snooper
	unflushed context.Context // ends when the output is due; nil if there is none
	cancel    context.CancelFunc
}

// openLive's source goes on after ctx ends until it has given all that it saw before.
func openLive(ctx context.Context, o *options) (source, error) {
	cfg := o.filter.config()
	cfg.ShowKeys, cfg.BufferSize = o.showKeys, int(o.bufferMiB<<20)
	s, err := snoop.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, s.Stop)
	return &live{Snooper: s}, nil
}

func (l *live) next(e *snoop.Event, flush func() error) error {
	const flushAfter = 100 * time.Millisecond
	if l.unflushed != nil {
		if err := l.Read(l.unflushed, e); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		l.cancel()
		if err := flush(); err != nil {
			return err
		}
	}
	err := l.Read(context.Background(), e)
	l.unflushed, l.cancel = context.WithTimeout(context.Background(), flushAfter)
	return err
}

func (*live) onPort(*snoop.Event) bool { return true } // the kernel has filtered
func (*live) skipped() int             { return 0 }
func (*live) countsLosses() bool       { return true }

// recorded is a capture.
type recorded struct {
	io.Closer
	ctx    context.Context
	name   string
	input  io.Reader
	isFile bool // unlike a pipe, whose usual end is an interrupt
	flush  func() error
	reader *capture.Reader

	port       string
	portFound  bool
	otherPorts map[string]bool
}

func openRecorded(ctx context.Context, o *options, stdin io.Reader) (_ source, err error) {
	r := &recorded{
		Closer: io.NopCloser(stdin), ctx: ctx, name: "standard input", input: stdin, flush: func() error { return nil },
		port: o.filter.port, otherPorts: map[string]bool{},
	}
	if o.read != "-" {
		file, err := os.Open(o.read)
		if err != nil {
			return nil, err
		}
		info, err := file.Stat()
		r.Closer, r.name, r.input, r.isFile = file, o.read, file, err == nil && info.Mode().IsRegular()
	}
	r.reader, err = capture.NewReader(r)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", r.name, err), r.Close())
	}
	r.reader.ShowKeys = o.showKeys
	return r, nil
}

// Read feeds the capture.Reader. The input may be a pipe that has nothing for a while.
func (r *recorded) Read(b []byte) (int, error) {
	_ = r.flush() // the error stays, and the next write returns it
	return r.input.Read(b)
}

func (r *recorded) next(e *snoop.Event, flush func() error) error {
	if r.ctx.Err() != nil {
		if r.isFile {
			return fmt.Errorf("%s: interrupted before its end", r.name)
		}
		return io.EOF
	}
	r.flush = flush
	err := r.reader.Read(e)
	if errors.Is(err, io.EOF) && !r.portFound && len(r.otherPorts) > 0 {
		err = r.noSuchPort()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", r.name, err)
	}
	return err
}

func (r *recorded) noSuchPort() error {
	delete(r.otherPorts, "")
	if len(r.otherPorts) == 0 {
		return errors.New("the capture does not name its ports: leave --port out")
	}
	return fmt.Errorf("no MAD is from port %q; the capture has %q", r.port, slices.Sorted(maps.Keys(r.otherPorts)))
}

func (r *recorded) onPort(e *snoop.Event) bool {
	const mostListed = 16
	if r.port == "" || e.Port == r.port || strings.HasPrefix(e.Port, r.port+":") {
		r.portFound = true
		return true
	}
	if len(r.otherPorts) < mostListed {
		r.otherPorts[e.Port] = true
	}
	return false
}

func (r *recorded) skipped() int       { return r.reader.Skipped() }
func (r *recorded) countsLosses() bool { return r.reader.CountsLosses() }
