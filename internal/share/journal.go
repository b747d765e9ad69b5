package share

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

const (
	// A journal is written afresh when it has this many lines more than twice what it needs.
	journalSlack = 1024
	// maxUnwritten bounds the lines that wait, and so the needless Sets after a crash, to about eight.
	maxUnwritten = 1 << 10
	// rewriteGap keeps a full disk from costing a whole rewrite for every step.
	rewriteGap = 100 * time.Millisecond
)

// A journal is one epoch's table.Ledger. The agent's lock guards it.
//
// It is never synced to disk: it has to outlive processes, not the host, whose restart takes the link down.
type journal struct {
	folder  rundir.Folder
	epoch   *epoch
	foreign []byte

	// file is nil while the journal on disk lacks something: at the start, and after a failed write.
	file  io.WriteCloser
	lines int
	// unwritten are lines that wait for the next write.
	unwritten []byte
	failure   error
	failedAt  time.Time
}

// readHistory reads the newest journal. found is false if there is none.
func readHistory(folder rundir.Folder) (h history, found bool, err error) {
	for {
		names, err := folder.List()
		if err != nil {
			return h, false, err
		}
		newest := highest(names, journalPrefix)
		if newest == 0 {
			return h, false, nil
		}
		name := numbered(journalPrefix, newest)
		data, err := folder.Read(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue // a predecessor has just put a newer one in its place
		} else if err != nil {
			return h, false, err
		}
		h, err = parseJournal(data)
		if err != nil {
			return h, false, fmt.Errorf("%s/%s: %w", folder.Path(), name, err)
		}
		if h.damaged {
			kept, err := folder.Replace(numbered(damagedPrefix, newest), data)
			if err != nil {
				return h, false, fmt.Errorf("%s is damaged, and cannot be set aside: %w", name, err)
			}
			_ = kept.Close()
		}
		return h, true, nil
	}
}

// Write appends, and then checks the epoch. If that is still ours, any successor will read the line.
func (j *journal) Write(line table.Line, all iter.Seq[table.Line], live int) error {
	if j.file == nil || j.lines > 2*live+journalSlack {
		if err := j.Rewrite(all); err != nil && j.file == nil {
			return err
		}
	}
	j.add(line)
	if err := j.flush(); err != nil {
		return err
	}
	if line.Op != table.OpClear && !j.epoch.current() { // nothing is acknowledged or sent on the strength of a clear
		return table.ErrSuperseded
	}
	return nil
}

// Note implements table.Ledger. The line is written by the next beat.
func (j *journal) Note(line table.Line) {
	if j.file == nil {
		return // the next write starts afresh
	}
	j.add(line)
	if len(j.unwritten) >= maxUnwritten {
		_ = j.flush()
	}
}

func (j *journal) add(line table.Line) {
	j.unwritten = appendLine(j.unwritten, line)
	j.lines++
}

func (j *journal) flush() error {
	if len(j.unwritten) == 0 {
		return nil
	}
	_, err := j.file.Write(j.unwritten)
	j.unwritten = j.unwritten[:0]
	if err != nil {
		j.close() // nothing may follow a torn line
		return j.fail(err)
	}
	return nil
}

func (j *journal) fail(err error) error {
	if !j.epoch.current() {
		return table.ErrSuperseded
	}
	j.failedAt = time.Now()
	j.failure = fmt.Errorf("%w: writing the journal in %s: %w; free some space there", kind.ErrRunDir, j.folder.Path(), err)
	return j.failure
}

// mend makes sure that the journal has everything.
func (j *journal) mend(all iter.Seq[table.Line]) error {
	if j.file != nil {
		return j.flush()
	}
	return j.Rewrite(all)
}

// Rewrite starts afresh. If it fails, the file that is there stays in use.
func (j *journal) Rewrite(all iter.Seq[table.Line]) error {
	if !j.epoch.current() {
		return table.ErrSuperseded
	}
	if j.failure != nil && time.Since(j.failedAt) < rewriteGap {
		return j.failure
	}
	content, lines := append(appendJournalHeader(nil), j.foreign...), 0
	for line := range all {
		content = appendLine(content, line)
		lines++
	}
	file, err := j.folder.Replace(numbered(journalPrefix, j.epoch.number), content)
	if err != nil {
		return j.fail(err)
	}
	j.close()
	j.file, j.lines, j.failure = file, lines, nil
	return nil
}

func (j *journal) close() {
	if j.file != nil {
		_ = j.file.Close()
		j.file, j.unwritten = nil, nil
	}
}
