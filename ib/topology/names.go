package topology

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// ReadNames reads a node-name-map, as OpenSM and infiniband-diags do. Each line has a node's GUID and its name:
//
//	0x0002c90300a1b2c3 "rack 4 leaf" # a comment
//
// If a GUID has two names, the first counts. If some lines cannot be used, ReadNames returns the other names, with an
// error that matches [SkippedLines]. With any other error the map is nil. The encodings and the size limit are those of
// [Read].
func ReadNames(r io.Reader) (map[mad.GUID]string, error) {
	names, lines := map[mad.GUID]string{}, map[mad.GUID]int{}
	skipped, err := eachLine(r, func(number int, line string) error {
		if line[0] == '#' {
			return nil
		}
		guid, name, err := parseName(line)
		switch {
		case err != nil:
			return skip{err}
		case lines[guid] == 0:
			names[guid], lines[guid] = name, number
		case names[guid] != name:
			return skip{fmt.Errorf("%v is named %q here, but keeps the name %q from line %d", guid, name, names[guid], lines[guid])}
		}
		return nil
	})
	switch {
	case err != nil:
		names = nil
	case len(skipped) == 0:
		return names, nil
	case len(names) == 0:
		names, err = nil, nothingRead("it names no node", skipped)
	default:
		err = skipped
	}
	return names, &mad.OpError{Op: "read a node-name-map", Err: err}
}

func parseName(line string) (mad.GUID, string, error) {
	end := strings.IndexFunc(line+" ", func(r rune) bool { return unicode.IsSpace(r) || r == '#' || r == '"' })
	guid, err := parseMappedGUID(line[:end])
	if err != nil {
		return 0, "", fmt.Errorf(`%w; a line reads like 0x0002c90300a1b2c3 "name"`, err)
	}
	name := strings.TrimSpace(line[end:])
	if quoted, isQuoted := strings.CutPrefix(name, `"`); isQuoted {
		name, _, _ = strings.Cut(quoted, `"`)
	} else {
		name, _, _ = strings.Cut(name, "#")
		name = strings.Trim(name, " \t“”")
	}
	if name == "" {
		return 0, "", fmt.Errorf("%v is given no name", guid)
	}
	return guid, name, nil
}

// parseMappedGUID takes a number with no leading 0 as decimal, as infiniband-diags does.
func parseMappedGUID(text string) (mad.GUID, error) {
	if n, err := strconv.ParseUint(text, 10, 64); err == nil && text[0] != '0' {
		return mad.GUID(n), nil
	}
	return mad.ParseGUID(text)
}

// Rename sets the Name of each node whose GUID is in names. Descriptions stay as they are.
func (g *Graph) Rename(names map[mad.GUID]string) {
	for _, n := range g.Nodes {
		if name, ok := names[n.GUID]; ok {
			n.Name = name
		}
	}
}
