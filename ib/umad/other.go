//go:build !linux

package umad

import (
	"errors"
	"fmt"
	"os"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

var errPlatform = fmt.Errorf("real InfiniBand ports need Linux: %w", errors.ErrUnsupported)

func (*Port) register(*binding, mad.Agent) (mad.Transport, error) { return nil, errPlatform }
func (*Port) watch(*binding, string) (mad.Watcher, error)         { return nil, errPlatform }
func (host) grhRequired(*binding, string) bool                    { return false }
func unregister(int) error                                        { return errPlatform }
func readStart(*os.File, []byte) (int, error)                     { return 0, errPlatform }
