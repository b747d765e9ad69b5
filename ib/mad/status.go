package mad

import "fmt"

// A Status is a reply's status word. Any but zero is an error.
type Status uint16

// The statuses that all classes share. The top byte belongs to the class.
const (
	StatusBusy              Status = 0x0001
	StatusRedirect          Status = 0x0002
	StatusBadVersion        Status = 0x0004
	StatusUnsupportedMethod Status = 0x0008
	StatusUnsupportedAttr   Status = 0x000c
	StatusInvalidField      Status = 0x001c
)

func (s Status) Error() string { return fmt.Sprintf("MAD status %#04x", uint16(s)) }
