//go:build linux

package multiprocess

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func TestMain(m *testing.M) {
	lab.Roles{"client": playClient, "outsider": playOutsider}.Play()
	os.Exit(m.Run())
}

// node has the port that the clients share.
const node = 1

// A request is a line of a child's input.
type request struct {
	Op    string
	Items []item
	Open  openOptions
	Seed  uint64
	Load  uint32
}

type openOptions struct {
	RunDir   string
	Unshared bool
	// ReadOnlyRun covers /run, in the mount namespace that the child was started in.
	ReadOnlyRun bool
}

// A reply answers a request.
type reply struct {
	Op, Err string
	// Is has the keys of the causes that Err matches.
	Is []string
	// Asked and At are when the child began and finished.
	Asked, At time.Time
	PID       int
	Stats     ib.Stats
	// Held has the status of every handle.
	Held []holding
}

type holding struct {
	Item   item
	Status string
	Active bool
	// Load is a service's first 32-bit value.
	Load uint32
}

var causes = map[string]error{
	"ErrRunDir": ib.ErrRunDir, "ErrForeignAgent": ib.ErrForeignAgent, "ErrPermission": fs.ErrPermission, "ErrLimit": ib.ErrLimit,
	"ErrUnsupported": errors.ErrUnsupported, "ErrPortGone": ib.ErrPortGone,
}

// These begin the lines that a child prints for its parent. JSON follows.
const (
	replyTag = "@reply "
	eventTag = "@event "
	callTag  = "@call "
	ownerTag = "@owner "
)

// gap stands for an ib.Event's Gap among the numbers of beacons.
const gap = -1

func tell(tag string, v any) {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	fmt.Printf("%s%s\n", tag, text)
}

// A child is a program that uses package ib as it is told. While it churns, that goroutine owns handles.
type child struct {
	client   *ib.Client
	handles  map[item]handle
	endChurn func()
}

func playClient([]string) error {
	c := child{handles: map[item]handle{}}
	for in := json.NewDecoder(os.Stdin); ; {
		var req request
		if err := in.Decode(&req); errors.Is(err, io.EOF) {
			return c.client.Close()
		} else if err != nil {
			return err
		}
		r := reply{Op: req.Op, PID: os.Getpid(), Asked: time.Now()}
		if err := c.do(req, &r); err != nil {
			r.Err = err.Error()
			r.Is = slices.DeleteFunc(slices.Sorted(maps.Keys(causes)), func(name string) bool { return !errors.Is(err, causes[name]) })
		}
		r.At = time.Now()
		tell(replyTag, r)
	}
}

func (c *child) do(req request, r *reply) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), lab.Patience-10*time.Second)
	defer cancel()
	switch req.Op {
	case "open":
		return c.open(ctx, req.Open)
	case "hold":
		return c.hold(ctx, req.Items)
	case "release":
		for _, i := range req.Items {
			err = errors.Join(err, c.handles[i].Close())
			delete(c.handles, i)
		}
	case "state":
		r.Stats = c.client.Stats()
		for i, h := range c.handles {
			status := h.state().Status
			held := holding{Item: i, Status: status.String(), Active: status.Active()}
			if offered, ok := h.Closer.(*ib.Registration); ok {
				held.Load = offered.Service().Data32[0]
			}
			r.Held = append(r.Held, held)
		}
	case "replace":
		offered := c.handles[req.Items[0]].Closer.(*ib.Registration)
		s := offered.Service()
		s.Data32[0] = req.Load
		return offered.Replace(ctx, s)
	case "follow":
		return c.handles[req.Items[0]].Closer.(*ib.Membership).Follow(ctx, toldQP{})
	case "query":
		return c.client.SA().Get(ctx, &sa.PathRecord{SGID: lab.GID(node), DGID: lab.GID(0)})
	case "spawn":
		r.PID, err = spawn()
	case "churn":
		c.startChurn(req.Seed)
	case "rest":
		c.endChurn()
	default:
		return fmt.Errorf("no operation %q", req.Op)
	}
	return err
}

func (c *child) open(ctx context.Context, o openOptions) (err error) {
	if o.ReadOnlyRun {
		if err := unix.Mount("tmpfs", "/run", "tmpfs", unix.MS_RDONLY, "mode=755"); err != nil {
			return err
		}
	}
	opts := []ib.Option{ib.WithPort(lab.Port(node)), ib.WithRunDir(o.RunDir), ib.WithLogger(slog.New(slog.NewTextHandler(os.Stderr, nil)))}
	if o.Unshared {
		opts = append(opts, ib.WithoutSharing())
	}
	c.client, err = ib.Open(ctx, opts...)
	return err
}

func (c *child) hold(ctx context.Context, items []item) error {
	for _, i := range items {
		h, err := i.acquire(ctx, c.client)
		if err != nil {
			return err
		}
		c.handles[i] = h
		if i == notices {
			go tellBeacons(h.Closer.(*ib.Subscription))
		}
	}
	return nil
}

func tellBeacons(s *ib.Subscription) {
	for ev, err := range s.Events(context.Background()) {
		subject, _ := ev.Notice.SubjectGID()
		if n, ok := beacons.number(subject); ok && err == nil {
			tell(eventTag, n)
		} else if ev.Gap {
			tell(eventTag, gap)
		}
	}
}

// spawn starts a program that will outlive this one, and from then on keeps starting brief ones, so that some child is
// often between fork and exec.
func spawn() (pid int, err error) {
	lasting := exec.Command("sleep", "600")
	if err := lasting.Start(); err != nil {
		return 0, err
	}
	go func() {
		for exec.Command("true").Run() == nil {
			time.Sleep(100 * time.Millisecond)
		}
	}()
	return lasting.Process.Pid, nil
}
