package umad

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// An HGX B200 or B300 manages its NVLink switches through four ConnectX-7 functions. They look like active InfiniBand
// ports, but their subnet ends inside the host.

// nvlinkBoards are the board IDs of that adapter in the B200 and the B300. Every user can read a board ID.
var nvlinkBoards = []string{"MT_0000001121", "NVD0000000079"}

// nvlinkMark is how NVIDIA marks such an adapter in its PCI vital product data (VPD), which only root can read.
const nvlinkMark = "SMDL=SW_MNG"

// markedSlots remembers for each PCI slot whether it has the mark, because the kernel reads VPD four bytes at a time.
var markedSlots sync.Map

func (h host) managesNVLink(p *PortInfo) bool {
	dir := h.deviceDir(p.Device)
	switch {
	case p.LinkLayer != linkInfiniBand:
		return false
	case slices.Contains(nvlinkBoards, readText(dir, "board_id")):
		return true
	case strings.Contains(p.Rate, "(4X"): // management links are narrower, so most hosts are spared the slow read
		return false
	}
	function, err := filepath.EvalSymlinks(filepath.Join(dir, "device"))
	if err != nil {
		return false
	}
	slot := strings.TrimSuffix(function, filepath.Ext(function)) // 0000:05:00.2 is a function of 0000:05:00
	marked, known := markedSlots.Load(slot)
	if !known {
		marked = slotIsMarked(slot)
		markedSlots.Store(slot, marked)
	}
	return marked == true
}

// slotIsMarked looks at all of a slot's functions, since some of them may lack the mark.
func slotIsMarked(slot string) bool {
	for _, function := range "01234567" {
		vpd, _ := os.ReadFile(filepath.Join(slot+"."+string(function), "vpd"))
		if bytes.Contains(vpd, []byte(nvlinkMark)) {
			return true
		}
	}
	return false
}
