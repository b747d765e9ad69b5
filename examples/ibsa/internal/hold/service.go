package hold

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Service is ibsa service.
func Service(ctx context.Context, t *tool.Tool) error {
	if !t.Has("id") || !t.Has("name") {
		return tool.UsageError("give both --id and --name")
	}
	s := t.Offer
	s.PKey = t.PKey.Full()
	if t.PKey == 0 {
		s.PKey = mad.DefaultPKey
	}
	return hold(ctx, t, func(ctx context.Context, h *holder) error {
		done := t.WaitingFor("the SA")
		r, err := h.client.RegisterService(ctx, s)
		done()
		if err == nil {
			named := ServiceSubject(s)
			named.latest = func() subject { return ServiceSubject(r.Service()) }
			follow(ctx, h, named, r.Updates, bare)
		}
		return err
	})
}

// ServiceData reads a list into the first places of one of a service's arrays.
func ServiceData[T uint8 | uint16 | uint32 | uint64](to []T, bits int) func(string) error {
	return func(list string) error {
		if slices.ContainsFunc(strings.Split(list, ","), func(item string) bool { return tool.Trim(item) == "" }) {
			return errors.New("a place is empty; write 0 there")
		}
		n := 0
		return cli.Each(func(text string) error {
			if n == len(to) {
				return fmt.Errorf("give at most %d numbers", len(to))
			}
			parse := tool.ParseID
			if bits == 16 { // four digits are most likely a TCP port
				parse = tool.ParseNumber
			}
			value, err := parse(text, bits)
			to[n] = T(value)
			n++
			return err
		})(list)
	}
}

// ParseServiceKey is parseKey for 128 bits.
func ParseServiceKey(text string) (key [16]byte, _ error) {
	text, err := cli.KeyText(text)
	if err != nil {
		return key, err
	}
	digits := strings.TrimPrefix(strings.ToLower(tool.Trim(text)), "0x")
	decoded, err := hex.DecodeString(strings.ReplaceAll(digits, ":", ""))
	if err != nil || len(decoded) != len(key) {
		return key, errors.New("give 32 hex digits")
	}
	return [16]byte(decoded), nil
}
