package share

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// The files in a port's folder. All but a client's end in the number of their epoch.
const (
	epochPrefix   = "epoch."
	journalPrefix = "journal."
	socketPrefix  = "socket."
	damagedPrefix = "damaged."
	clientPrefix  = "client."
)

func numbered(prefix string, n uint64) string { return prefix + strconv.FormatUint(n, 10) }

// numberOf returns 0 for a name that numbered did not make with this prefix.
func numberOf(name, prefix string) uint64 {
	digits, ok := strings.CutPrefix(name, prefix)
	if !ok {
		return 0
	}
	if n, err := strconv.ParseUint(digits, 10, 63); err == nil && digits[0] != '0' {
		return n
	}
	return 0
}

func highest(names []string, prefixes ...string) (top uint64) {
	for _, name := range names {
		for _, prefix := range prefixes {
			top = max(top, numberOf(name, prefix))
		}
	}
	return top
}

// A secret proves a client's ID, which anyone can read in the folder, to be its own.
type secret [16]byte

func newSecret() (s secret) {
	_, _ = rand.Read(s[:]) // never fails
	return s
}

func (s secret) id() table.ClientID {
	sum := sha256.Sum256(s[:])
	return table.ClientID(be.Uint64(sum[:]))
}

func clientFile(id table.ClientID) string { return fmt.Sprintf("%s%016x", clientPrefix, uint64(id)) }

func clientsIn(names []string) (ids []table.ClientID) {
	for _, name := range names {
		id, err := strconv.ParseUint(strings.TrimPrefix(name, clientPrefix), 16, 64)
		if err == nil && name == clientFile(table.ClientID(id)) {
			ids = append(ids, table.ClientID(id))
		}
	}
	return ids
}
