//go:build !linux

package cm

import (
	"errors"
	"fmt"
)

func bootID() uint64 { return 0 }

func dialNetlink() (netlinkSocket, error) {
	return nil, fmt.Errorf("%w: RDMA netlink needs Linux", errors.ErrUnsupported)
}
