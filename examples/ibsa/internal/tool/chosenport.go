package tool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// InfiniBand is the link layer that has an SA.
const InfiniBand = "InfiniBand"

// ErrNoAdapter says that the host has no RDMA port at all.
var ErrNoAdapter = fmt.Errorf("%w: this host shows no RDMA adapter", umad.ErrNoPort)

// NamedPorts returns the ports that --port allows, those that cannot be opened included.
func (t *Tool) NamedPorts() ([]umad.PortInfo, error) {
	all, err := t.Ports()
	if err == nil && len(all) == 0 {
		err = ErrNoAdapter
	}
	name := Trim(t.Port)
	if err != nil || name == "" {
		return all, err
	}
	guid, _ := mad.ParseGUID(name)
	named := slices.DeleteFunc(slices.Clone(all), func(p umad.PortInfo) bool {
		return name != p.Device && strings.Replace(name, "/", ":", 1) != p.Name() && (guid == 0 || guid != p.GUID && guid != p.NodeGUID)
	})
	if len(named) == 0 {
		_, err = Choose("port", name, all, umad.PortInfo.Name)
		if err == nil { // it differs only in case or punctuation
			err = fmt.Errorf("there is no port %q; ibsa ports lists them", name)
		}
	}
	return named, err
}

// NoteLimits says what the port is known not to carry, after a failure that could come from that.
func (t *Tool) NoteLimits(failure error) {
	counters := t.CommandName == "counters"
	silence := errors.Is(failure, mad.ErrTimeout) || errors.Is(failure, context.DeadlineExceeded)
	if failure == nil || errors.As(failure, new(*cli.UsageError)) || !silence && !counters {
		return
	}
	port, err := t.OpenPort(t.Port)
	if err != nil {
		return
	}
	defer port.Close()
	ports, _ := t.Ports()
	for _, p := range ports {
		if p.Name() == port.Name() && p.Caveat != "" {
			t.Note("%s: %s", p.Name(), p.Caveat)
		}
	}
	if keys, _ := port.PKeys(); counters && errors.Is(failure, context.DeadlineExceeded) && IsLimited(keys) { // other errors say so themselves
		t.Note("%s is %s", port.Name(), LimitedMember)
	}
}

// LimitedMember explains what IsLimited finds.
const LimitedMember = "a limited member of the default partition, where it reaches the SA, but neither itself nor other limited members"

// IsLimited reports whether a port with these keys is only a limited member of the default partition.
func IsLimited(keys []mad.PKey) bool {
	return !slices.Contains(keys, mad.DefaultPKey) && slices.ContainsFunc(keys, mad.DefaultPKey.SamePartition)
}
