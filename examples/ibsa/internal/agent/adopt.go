package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/snoop"
)

// An agent with --adopt writes its snoop.AdopterStatus as one JSON object to whoever connects to its socket in the run
// directory, and hangs up.
const (
	maxAdoptionsSize = 4 << 20
	// adoptionsPatience is how long either side waits for the other, which may be stopped.
	adoptionsPatience = 5 * time.Second
	// shortagePause is the wait before another try when descriptors have run out.
	shortagePause = 50 * time.Millisecond
)

func adoptionsSocket(runDir string, client *ib.Client) (string, error) {
	attr, err := client.Port().Attr()
	return filepath.Join(cmp.Or(runDir, ib.DefaultRunDir), fmt.Sprintf("adopted.%016x.sock", uint64(attr.GUID))), err
}

// adopt holds other programs' groups, and repairs their Deletes.
func (d *daemon) adopt(ctx context.Context, client *ib.Client) (stop func(), _ error) {
	path, err := adoptionsSocket(d.RunDir, client)
	if err != nil {
		return nil, err
	}
	listener, err := listenForStatus(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("adopt joins on %s: %w", client.Port().Name(), err)
	}
	adopter, err := snoop.AdoptJoins(ctx, d.clientOptions(client.Port().Name())...)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	stopServing := serveAdoptions(listener, adopter.Status)
	d.log.Info("adopting the groups that other programs join from now on; earlier joins are unknown", "port", client.Port().Name())
	return func() {
		stopServing()
		if err := adopter.Close(); err != nil {
			d.log.Warn("stopped adopting", "error", err)
		}
	}, nil
}

// listenForStatus replaces the socket of a dead agent, and lets every user connect.
func listenForStatus(ctx context.Context, path string) (net.Listener, error) {
	if conn, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
		_ = conn.Close()
		return nil, errors.New("another ibsa agent is adopting there; stop it first")
	}
	dir, err := os.OpenRoot(filepath.Dir(path)) // other users may be able to put a link there
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	_ = dir.Remove(filepath.Base(path)) // Listen says if something is still in the way
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := dir.Chmod(filepath.Base(path), 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func serveAdoptions(listener net.Listener, status func() snoop.AdopterStatus) (stop func()) {
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(shortagePause)
				continue
			}
			_ = conn.SetWriteDeadline(time.Now().Add(adoptionsPatience))
			_ = json.NewEncoder(conn).Encode(status()) // the reader reports what it misses
			_ = conn.Close()
		}
	})
	return func() {
		_ = listener.Close()
		serving.Wait()
	}
}

// ReadAdoptions asks the agent that adopts joins on a client's port. It returns nil if there is none.
func ReadAdoptions(ctx context.Context, runDir string, client *ib.Client) (*snoop.AdopterStatus, error) {
	path, err := adoptionsSocket(runDir, client)
	if err != nil {
		return nil, err
	}
	return readAdoptions(ctx, path)
}

func readAdoptions(ctx context.Context, path string) (status *snoop.AdopterStatus, _ error) {
	_, absent := os.Stat(path) // even where the path is too long for a socket
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	switch {
	case errors.Is(absent, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
	case err != nil:
		return nil, err
	default:
		defer conn.Close()
		_ = conn.SetReadDeadline(time.Now().Add(adoptionsPatience))
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		if err := json.NewDecoder(io.LimitReader(conn, maxAdoptionsSize)).Decode(&status); err != nil {
			return nil, err
		}
	}
	return status, nil
}
