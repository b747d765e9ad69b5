package tool

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// These readers are shared with the other tools.
var (
	Trim        = cli.Trim
	ParseNumber = cli.ParseNumber
	ParseID     = cli.ParseID
	ParseKey    = cli.ParseKey
)

// ParseBool reads a switch's value.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(Trim(text)) {
	case "true", "yes", "1":
		return true, nil
	case "false", "no", "0":
		return false, nil
	}
	return false, errors.New("give true or false")
}

// Unsigned returns a reader of numbers with that many bits.
func Unsigned[T uint8 | uint32 | uint64](bits int) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := ParseID(text, bits)
		return T(n), err
	}
}

// ParseDuration takes a bare number as seconds.
func ParseDuration(text string) (time.Duration, error) {
	plain := strings.ToLower(strings.ReplaceAll(Trim(text), " ", ""))
	if strings.Trim(plain, "0123456789.") == "" {
		plain += "s"
	}
	d, err := time.ParseDuration(plain)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%.64q is not a time such as 500ms, 30s or 5m", text)
	}
	return d, nil
}

// ParseTimeout reads a time that is more than 0.
func ParseTimeout(text string) (time.Duration, error) {
	d, err := ParseDuration(text)
	if err == nil && d == 0 {
		err = errors.New("give more than 0")
	}
	return d, err
}

// ParseLease reads a time, or "forever".
func ParseLease(text string) (time.Duration, error) {
	if cli.SameName(text, "forever") {
		return ib.LeaseForever, nil
	}
	return ParseTimeout(text)
}

// ParseMTU reads an MTU in bytes.
func ParseMTU(text string) (mad.MTU, error) {
	for mtu := sa.MTU256; mtu <= sa.MTU4096; mtu++ {
		if cli.SameName(text, mtu.String()) || mtu >= sa.MTU1024 && cli.SameName(text, fmt.Sprint(mtu.Bytes()/1024, "k")) {
			return mtu, nil
		}
	}
	return 0, fmt.Errorf("%.64q is not an MTU: give 256, 512, 1024, 2048 or 4096", text)
}

// ParseRate reads a rate in Gb/s.
func ParseRate(text string) (sa.Rate, error) {
	for rate := sa.Rate2_5; rate.Gbps() != 0; rate++ {
		for _, unit := range []string{"", "G", "Gb", "Gbps", "Gb/s", "Gb/sec"} {
			if cli.SameName(text, fmt.Sprint(rate.Gbps(), unit)) {
				return rate, nil
			}
		}
	}
	return 0, fmt.Errorf("%.64q is not a rate: give one in Gb/s, such as 2.5, 56, 100 or 400", text)
}

// An Address names a port or a group in one of three ways.
type Address struct {
	LID  mad.LID
	GUID mad.GUID
	GID  mad.GID
}

// ParseAddress reads a LID, a GUID or a GID.
func ParseAddress(text string) (a Address, err error) {
	const longestLID = len("0x0000ffff")
	text = Trim(text)
	if len(text) <= longestLID && !strings.Contains(text, ":") {
		a.LID, err = mad.ParseLID(text)
		if err != nil && strings.Trim(strings.ToLower(text), "0123456789abcdefx") == "" {
			return a, err
		}
	} else {
		a.GUID, err = mad.ParseGUID(text)
		if err != nil {
			a.GID, err = mad.ParseGID(text)
		}
		if err != nil && strings.Contains(text, ":") {
			return a, err
		}
	}
	if a == (Address{}) {
		return a, fmt.Errorf("%.64q names no port: give a LID (3), a GUID (0x0002c90300a1b2c3) or a GID (fe80::2:c903:a1:b2c3)", text)
	}
	return a, nil
}

func (a Address) String() string {
	switch {
	case a.LID != 0:
		return "LID " + a.LID.String()
	case a.GUID != 0:
		return "GUID " + a.GUID.String()
	}
	return a.GID.String()
}

// ParseList reads arguments, each of which may be a list, and drops repeats.
func ParseList[T comparable](args []string, parse func(string) (T, error)) (items []T, _ error) {
	seen := map[T]bool{}
	add := cli.Each(func(text string) error {
		item, err := parse(text)
		if !seen[item] {
			seen[item], items = true, append(items, item)
		}
		return err
	})
	for _, arg := range args {
		if Trim(arg) == "" {
			return nil, UsageError("an argument is empty")
		}
		if err := add(arg); err != nil {
			return nil, &cli.UsageError{Err: err}
		}
	}
	return items, nil
}

// Choose finds the item that text names. Its error suggests one, or lists them.
func Choose[T any](what, text string, items []T, nameOf func(T) string) (none T, _ error) {
	var names []string
	for _, item := range items {
		names = append(names, nameOf(item))
		if cli.SameName(text, nameOf(item)) {
			return item, nil
		}
	}
	if near := cli.Closest(text, names); near != "" {
		return none, fmt.Errorf("there is no %s %.64q; did you mean %s?", what, text, near)
	}
	return none, fmt.Errorf("there is no %s %.64q; choose from %s", what, text, strings.Join(names, ", "))
}

// ParseCount reads a number from 1 up.
func ParseCount(text string) (int, error) {
	n, err := ParseNumber(text, 16)
	if err != nil || n == 0 {
		return 0, errors.New("give a number from 1 to 65535")
	}
	return int(n), nil
}
