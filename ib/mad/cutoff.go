package mad

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// ErrLimitedMember is a local port that is only a limited member of a partition. It reaches the full members, such as
// the SA, but no other limited member, and not itself. The SA does not show it the ports that it cannot reach.
var ErrLimitedMember = errors.New("the port is only a limited member")

// WhyCutOff returns what a local port itself knows against reaching others in a partition, or nil. It sends no MAD, so
// ask it before blaming a silence or a missing record on the far end. The error matches [ErrPortDown] if the port is not
// active, and [ErrLimitedMember] if it reaches only some ports. A P_Key of 0 stands for DefaultPKey.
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
