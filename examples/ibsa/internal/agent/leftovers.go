package agent

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// CountLeftovers returns how many records a port's last agent may have left at the SA, or 0 if that cannot be read.
// Opening a client would delete them, so it reads the folder, whose format docs/internals/protocol.md fixes for all releases.
func CountLeftovers(runDir string, port mad.GUID) int {
	folder := filepath.Join(runDir, fmt.Sprintf("%016x", uint64(port)))
	entries, _ := os.ReadDir(folder)
	newest := func(prefix string) string {
		var highest uint64
		for _, e := range entries {
			if n, err := strconv.ParseUint(strings.TrimPrefix(e.Name(), prefix), 10, 64); err == nil && e.Type().IsRegular() {
				highest = max(highest, n)
			}
		}
		return filepath.Join(folder, fmt.Sprint(prefix, highest))
	}
	if mayBeLocked(newest("epoch.")) { // a running agent cleans up by itself
		return 0
	}
	journal, _ := os.ReadFile(newest("journal."))
	return unclearedKeys(journal)
}

// unclearedKeys counts the records of a journal that the SA may still have. It stops at a torn or damaged line.
func unclearedKeys(journal []byte) int {
	const (
		opHold, opClear, opResidue = 1, 3, 4
		keyStart, keyEnd           = 19, 36 // after the length, op, client and serial
	)
	be, castagnoli := binary.BigEndian, crc32.MakeTable(crc32.Castagnoli)
	keys := map[string]bool{}
	rest, ok := bytes.CutPrefix(journal, []byte("madrigal journal\x00\x01"))
	for ok && len(rest) >= keyEnd {
		end := 2 + int(be.Uint16(rest))
		if len(rest) < end+crc32.Size || be.Uint32(rest[end:]) != crc32.Checksum(rest[:end], castagnoli) {
			break
		}
		switch op, key := rest[2], rest[keyStart:keyEnd]; {
		case end <= keyEnd:
		case op == opHold, op == opResidue && rest[keyEnd] != 0: // with no parts it is only a note, such as of a standby SM
			keys[string(key)] = true
		case op == opClear:
			delete(keys, string(key))
		}
		rest = rest[end+crc32.Size:]
	}
	return len(keys)
}
