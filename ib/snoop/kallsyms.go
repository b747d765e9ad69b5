package snoop

import (
	"bufio"
	"cmp"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

// neighbours are functions with unique names from the source file of each module's hook. The kernel's own symbols do not
// say which module they were built from, so of several with one name, the right one is the nearest to its neighbour.
var neighbours = map[string]string{"ib_core": "ib_sa_path_rec_get", "ib_cm": "ib_send_cm_req", "ib_umad": "ib_umad_write"}

// findFunction looks a module's function up in the text of /proc/kallsyms.
func findFunction(kallsyms io.Reader, module, function string) (uint64, error) {
	var builtIn []uint64
	var neighbour uint64
	lines := bufio.NewScanner(kallsyms)
	for lines.Scan() {
		text, rest, _ := strings.Cut(lines.Text(), " ")
		_, symbol, _ := strings.Cut(rest, " ")
		inModule := symbol == function+"\t["+module+"]"
		if !inModule && symbol != function && symbol != neighbours[module] {
			continue
		}
		switch address, err := strconv.ParseUint(text, 16, 64); {
		case err != nil:
			return 0, err
		case address == 0:
			return 0, lack(fs.ErrPermission, "/proc/kallsyms hides the address of %s in %s: "+
				"grant CAP_SYSLOG, and set kernel.kptr_restrict below 2", function, module)
		case inModule:
			return address, nil
		case symbol == function:
			builtIn = append(builtIn, address)
		default:
			neighbour = address
		}
	}
	if err := lines.Err(); err != nil {
		return 0, err
	}
	if neighbour == 0 || len(builtIn) == 0 {
		return 0, errNoHook(function + " in " + module)
	}
	distance := func(address uint64) uint64 { return max(address, neighbour) - min(address, neighbour) }
	return slices.MinFunc(builtIn, func(a, b uint64) int { return cmp.Compare(distance(a), distance(b)) }), nil
}
