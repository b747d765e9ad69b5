package acm

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/textfile"
)

const maxHostsFileSize = 16 << 20

// maxBadLines is how many unused lines get a warning each. The rest are counted.
const maxBadLines = 100

// hosts is the content of a hosts file. It does not change.
type hosts struct {
	entries map[string]hostEntry // by name in lower case
	names   map[mad.GID][]string // includes names that a later line has moved to another GID
	// err is why the file could not be read.
	err error
	// badLines says what is wrong with the first lines that are not used, and unused counts them all.
	badLines []string
	unused   int
	// addresses counts the lines that give an IP address. A file has one for each host, so they share one warning.
	addresses int
}

type hostEntry struct {
	gid  mad.GID
	line int
}

// parseHosts reads lines of a name and a GID. As ibacm does, it ignores further columns, and lets a name's last line
// count. A bad line costs only its own name.
func parseHosts(path string, r io.Reader) *hosts {
	lines, err := textfile.Lines(r, maxHostsFileSize)
	if err != nil {
		return &hosts{err: fmt.Errorf("%s: %w", path, err)}
	}
	h := &hosts{entries: map[string]hostEntry{}, names: map[mad.GID][]string{}}
	for number, line := range lines {
		line, _, _ = strings.Cut(line, "#")
		if err := h.add(number, strings.Fields(line)); err != nil {
			h.unused++
			if len(h.badLines) < maxBadLines {
				h.badLines = append(h.badLines, fmt.Sprintf("%s:%d: %v", path, number, err))
			}
		}
	}
	return h
}

func (h *hosts) add(line int, words []string) error {
	switch {
	case len(words) == 0:
		return nil
	case len(words) < 2:
		return errors.New("a line needs a name and a GID, with spaces between them")
	case len(words[0]) >= addressSize || mad.Printable(words[0]) != words[0]:
		return fmt.Errorf("a name has at most %d bytes, of printable UTF-8", addressSize-1)
	}
	gid, err := mad.ParseGID(words[1])
	if err != nil {
		return err
	}
	if _, err := netip.ParseAddr(words[0]); err == nil {
		h.addresses++
		return nil
	}
	key := strings.ToLower(words[0])
	earlier, known := h.entries[key]
	if known && earlier.gid == gid {
		return nil
	}
	h.entries[key], h.names[gid] = hostEntry{gid, line}, append(h.names[gid], words[0])
	if known {
		return fmt.Errorf("%s has another GID on line %d, which is not used", words[0], earlier.line)
	}
	return nil
}

// gid is zero for a name that is not known.
func (h *hosts) gid(name string) mad.GID { return h.entries[strings.ToLower(name)].gid }

func (h *hosts) namesOf(gid mad.GID) []string {
	return slices.Compact(slices.DeleteFunc(slices.Clone(h.names[gid]), func(name string) bool { return h.gid(name) != gid }))
}

func (h *hosts) warnings() []string {
	if h.err != nil {
		return []string{"names are not looked up: " + h.err.Error()}
	}
	warnings := slices.Clone(h.badLines)
	if h.unused > len(h.badLines) {
		warnings = append(warnings, fmt.Sprintf("%d more lines of the hosts file are not used", h.unused-len(h.badLines)))
	}
	if h.addresses > 0 {
		warnings = append(warnings, fmt.Sprintf("lines of the hosts file that give an IP address (%d) are not used, "+
			"since IPoIB's neighbour table gives those GIDs; remove them", h.addresses))
	}
	return warnings
}

// A hostsFile follows the file at a path.
type hostsFile struct {
	path     string
	optional bool

	mu      sync.Mutex // guards the rest
	version fs.FileInfo
	content *hosts
}

func (f *hostsFile) current() *hosts {
	info, err := os.Stat(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && f.optional:
		return &hosts{}
	case err != nil:
		return &hosts{err: err}
	case !info.Mode().IsRegular() || info.Size() > maxHostsFileSize:
		return &hosts{err: fmt.Errorf("%s is not a plain file of at most %d MiB", f.path, maxHostsFileSize>>20)}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if old := f.version; old == nil || !os.SameFile(old, info) || old.Size() != info.Size() || !old.ModTime().Equal(info.ModTime()) {
		content := f.read()
		if content.err != nil {
			return content
		}
		f.version, f.content = info, content
	}
	return f.content
}

func (f *hostsFile) read() *hosts {
	file, err := os.Open(f.path)
	if err != nil {
		return &hosts{err: err}
	}
	defer file.Close()
	return parseHosts(f.path, file)
}
