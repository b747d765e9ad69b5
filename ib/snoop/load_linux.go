package snoop

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

//go:embed bpf/*.o
var objects embed.FS

// A hook is a program of bpf/snoop.c and the function or tracepoint that runs it. The program's type says which.
type hook struct{ program, module, target string }

var (
	// This comes before the failureHooks, which must know of every answer.
	answerHook = hook{"answer_arrived", "ib_core", "ib_mad_recv_done_handler"}
	// This comes after them, since they must see the end of every request that it counts.
	completionHook = hook{"send_completed", "ib_core", "ib_mad_send_done_handler"}

	failureHooks = []hook{
		{"cm_send_ended", "ib_cm", "cm_send_handler"},
		{"sa_send_ended", "ib_core", ambiguousFunction},
		{"umad_send_ended", "ib_umad", ambiguousFunction},
	}
	retryHooks = []hook{
		{"req_retried", "ib_core", "ib_mad_ib_send_mad"},
		{"req_retried", "ib_core", "ib_mad_send_done_resend"},
	}
	// The next two come before the trafficHooks: a tracepoint runs its programs in the order that they were attached.
	resendHooks = []hook{
		{"error_retried", "ib_core", "ib_mad_ib_send_mad"},
		{"error_retried", "ib_core", "ib_mad_send_done_resend"},
	}
	formattedHooks = []hook{
		{"note_direct", "ib_core", "ib_mad_ib_send_mad"},
		{"note_dequeued", "ib_core", "ib_mad_send_done_resend"},
		{"note_reposted", "ib_core", "ib_mad_error_handler"},
	}
	trafficHooks = []hook{
		{"sent_direct", "ib_core", "ib_mad_ib_send_mad"},
		{"sent_dequeued", "ib_core", "ib_mad_send_done_resend"},
		{"sent_reposted", "ib_core", "ib_mad_error_handler"},
		{"received", "ib_core", "ib_mad_recv_done_handler"},
	}
	// This comes before the trafficHooks, which look up what it notes.
	writeHook  = hook{"umad_written", "ib_umad", "ib_umad_write"}
	sampleHook = hook{"sample_device", "ib_core", "ib_get_device_fw_str"}
)

func (c *Config) hooks() (hooks []hook) {
	if c.Failures {
		hooks = slices.Concat([]hook{answerHook}, failureHooks, []hook{completionHook})
	}
	if c.Failures && c.Traffic {
		hooks = append(hooks, resendHooks...)
	}
	if c.outsiders {
		hooks = append(hooks, writeHook)
	}
	if c.Traffic {
		hooks = slices.Concat(hooks, formattedHooks, trafficHooks)
	}
	if c.Retries {
		hooks = append(hooks, retryHooks...)
	}
	return hooks
}

func thisHost() host {
	var sets [2]unix.CapUserData // stay empty if the call is forbidden
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return host{root: os.DirFS("/"), caps: uint64(sets[1].Effective)<<32 | uint64(sets[0].Effective)}
}

func object() ([]byte, error) {
	b, err := objects.ReadFile("bpf/snoop_" + runtime.GOARCH + ".o")
	if err != nil {
		return nil, lack(errors.ErrUnsupported, "snooping is built for amd64 and arm64, and this is %s", runtime.GOARCH)
	}
	return b, nil
}

func probe() error {
	_, _, err := prepare(thisHost(), &Config{Traffic: true, Failures: true})
	return err
}

func missing() string {
	if _, err := thisHost().sendTraceOffsets(); errors.Is(err, errFormattedUnsafe) {
		return err.Error()
	}
	return ""
}

// prepare makes the checks that need nothing loaded.
func prepare(h host, cfg *Config) (elf []byte, only portID, err error) {
	elf, err = object()
	if err != nil {
		return nil, only, err
	}
	err = h.check(cfg)
	if err != nil {
		return nil, only, err
	}
	only, err = findPort(sysfs, cfg.Port)
	return elf, only, err
}

func openKernel(ctx context.Context, cfg *Config) (_ source, boot time.Time, err error) {
	h := thisHost()
	elf, only, err := prepare(h, cfg)
	if err != nil {
		return nil, boot, err
	}
	k := &kernel{}
	defer func() {
		if err != nil {
			err = errors.Join(explain(err), k.detach(), k.close())
		}
	}()
	// Before the hooks, so that a reload in between is noticed too.
	err = k.rememberDependencies(h, cfg.modules(), only)
	if err != nil {
		return nil, boot, err
	}
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(elf))
	if err != nil {
		return nil, boot, err
	}
	hooks, offsets, err := h.safeHooks(cfg)
	if err != nil {
		return nil, boot, err
	}
	err = h.configure(spec, cfg, only, offsets)
	if err != nil {
		return nil, boot, err
	}
	k.loaded, err = load(spec, hooks)
	if err != nil {
		return nil, boot, err
	}
	err = k.openRings()
	if err != nil {
		return nil, boot, err
	}
	for _, hook := range hooks {
		err = ctx.Err()
		if err != nil {
			return nil, boot, err
		}
		attached, err := h.attach(hook, k.loaded)
		if err != nil {
			return nil, boot, err
		}
		k.hooks = append(k.hooks, attached)
	}
	boot, err = findZero(readRecordClock)
	if err != nil {
		return nil, boot, err
	}
	return k, boot, nil
}

func readRecordClock() (time.Duration, error) {
	var now unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano()), err
}

// safeHooks returns those of cfg's hooks that this kernel can bear, and the offsets that the formatted ones need.
func (h host) safeHooks(cfg *Config) (hooks []hook, offsets map[string]uint32, err error) {
	hooks = cfg.hooks()
	if cfg.Traffic {
		offsets, err = h.sendTraceOffsets()
	}
	if errors.Is(err, errFormattedUnsafe) {
		return slices.DeleteFunc(hooks, func(h hook) bool { return slices.Contains(formattedHooks, h) }), nil, nil
	}
	return hooks, offsets, err
}

// explain adds advice to a refusal that the checks did not foresee.
func explain(err error) error {
	var advised *lackError
	var rejected *ebpf.VerifierError
	switch {
	case errors.As(err, &advised):
		return err
	case errors.As(err, &rejected), errors.Is(err, ebpf.ErrNotSupported):
		return fmt.Errorf("%w: snooping needs the eBPF of Linux 5.8 or later: %w", errors.ErrUnsupported, err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: the capabilities must be the host's, not a user namespace's, seccomp must allow bpf and "+
			"perf_event_open, and before Linux 5.11 `ulimit -l` must cover the buffers", err)
	}
	return err
}

// configure sizes the rings and sets the programs' constants.
func (h host) configure(spec *ebpf.CollectionSpec, cfg *Config, only portID, traceOffsets map[string]uint32) error {
	spec.Maps["traffic"].MaxEntries = cfg.bufferSize()
	spec.Maps["failures"].MaxEntries = failureBufferSize
	if !cfg.Failures {
		dropMaps(spec, failureTables...)
	}
	if !cfg.outsiders {
		spec.Maps["writers"].MaxEntries = 1 // the programs still name it
	}
	nameOffset, err := h.findNameOffset(spec)
	if err != nil {
		return err
	}
	var device [deviceNameSize]byte
	copy(device[:], only.device)
	constants := map[string]any{
		"name_offset": nameOffset, "only_device": device, "only_port": only.number,
		"by_class": len(cfg.Classes) > 0, "classes": bitmap(1<<8, cfg.Classes),
		"by_attr": len(cfg.Attrs) > 0, "attrs": bitmap(1<<16, cfg.Attrs),
		"with_traffic": cfg.Traffic, "with_withdrawals": cfg.Withdrawals, "with_outsiders": cfg.outsiders,
	}
	for field, offset := range traceOffsets {
		constants["trace_"+field] = offset
	}
	for name, value := range constants {
		if err := spec.Variables[name].Set(value); err != nil {
			return fmt.Errorf("set %s: %w", name, err)
		}
	}
	return nil
}

// failureTables are the maps of bpf/failures.h.
var failureTables = []string{"unsent", "cm_answered", "asked"}

func dropMaps(spec *ebpf.CollectionSpec, names ...string) {
	for _, name := range names {
		delete(spec.Maps, name)
	}
}

func bitmap[T ~uint8 | ~uint16](bits int, set []T) []byte {
	b := make([]byte, bits/8)
	for _, v := range set {
		b[v/8] |= 1 << (v % 8)
	}
	return b
}

// findNameOffset finds where struct ib_device keeps its name, which moves with nearly every release. Reading a device's
// fw_ver passes that structure to a function, where a probe copies it.
func (h host) findNameOffset(spec *ebpf.CollectionSpec) (uint32, error) {
	spec = spec.Copy()
	dropMaps(spec, "traffic", "failures", "writers")
	dropMaps(spec, failureTables...)
	loaded, err := load(spec, []hook{sampleHook})
	if err != nil {
		return 0, err
	}
	defer loaded.Close()
	attached, err := h.attach(sampleHook, loaded)
	if err != nil {
		return 0, err
	}
	defer attached.Close()

	sample := make([]byte, loaded.Variables["device_sample"].Size())
	ports := listPorts(sysfs)
	// More than one try each, since another process may read another device's version at the same moment.
	for _, p := range slices.Concat(ports, ports, ports) {
		_, _ = fs.ReadFile(sysfs, portID{device: p.device}.dir()+"/fw_ver") // an odd device just does not match
		if err := loaded.Variables["device_sample"].Get(sample); err != nil {
			return 0, err
		}
		for at := 0; at < len(sample); at += 8 {
			if bytes.HasPrefix(sample[at:], []byte(p.device+"\x00")) {
				return uint32(at), nil
			}
		}
	}
	return 0, fmt.Errorf("find a device's name: %w", errLayout)
}

// load leaves out the programs that no hook runs.
func load(spec *ebpf.CollectionSpec, hooks []hook) (*ebpf.Collection, error) {
	maps.DeleteFunc(spec.Programs, func(name string, _ *ebpf.ProgramSpec) bool {
		return !slices.ContainsFunc(hooks, func(h hook) bool { return h.program == name })
	})
	return ebpf.NewCollection(spec)
}

func (h host) attach(at hook, loaded *ebpf.Collection) (attached io.Closer, err error) {
	switch p := loaded.Programs[at.program]; p.Type() {
	case ebpf.Kprobe:
		attached, err = h.kprobe(at.module, at.target, p)
	case ebpf.TracePoint:
		attached, err = link.Tracepoint("ib_mad", at.target, p, nil)
	default:
		attached, err = link.AttachRawTracepoint(link.RawTracepointOptions{Name: at.target, Program: p})
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errNoHook(at.target + " in " + at.module)
	case err != nil:
		return nil, fmt.Errorf("attach to %s in %s: %w", at.target, at.module, err)
	}
	return attached, nil
}
