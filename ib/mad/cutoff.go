package mad

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// ErrLimitedMember means that the local port is only a limited member of a partition. Such a port reaches the full
// members, such as the SA. It cannot reach other limited members, or itself, and the SA hides those ports from it.
var ErrLimitedMember = errors.New("the port is only a limited member")

// WhyCutOff reports whether the local port's own state keeps it from reaching other ports in a partition. It returns
// nil if not. It sends no MAD. Call it before you blame a remote port for a time-out or a missing record.
//
// The error matches [ErrPortDown] if the port is not active, and [ErrLimitedMember] if the port is a limited member. A
// port outside the partition gives an error too. A pkey of 0 stands for DefaultPKey.
func WhyCutOff(p Port, pkey PKey) error { return whyCutOff(p, p.PKeys, pkey) }

func whyCutOff(p Port, readKeys func() ([]PKey, error), pkey PKey) error {
	attr, err := p.Attr()
	if err == nil {
		err = attr.WhyInactive()
	}
	if err != nil {
		return Cause(err)
	}
	keys, err := readKeys()
	switch pkey := cmp.Or(pkey, DefaultPKey).Full(); {
	case err != nil:
		return Cause(err)
	case slices.Contains(keys, pkey):
		return nil
	case slices.ContainsFunc(keys, pkey.SamePartition):
		return fmt.Errorf("%w of partition %v, so it neither sees nor reaches the other limited members; "+
			"use a port that is a full member", ErrLimitedMember, pkey)
	default:
		return fmt.Errorf("the port is not in partition %v; add it in the SM's partition settings", pkey)
	}
}

// whyNoLink is WhyCutOff for directed routes, which need no SM and no partition.
func whyNoLink(p Port) error {
	if attr, err := p.Attr(); err == nil && attr.State == PortDown {
		return attr.WhyInactive()
	}
	return nil
}
