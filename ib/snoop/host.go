package snoop

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
)

// A host is what decides whether the hooks can be attached.
type host struct {
	root fs.FS  // "/"
	caps uint64 // this process's effective capabilities
}

const (
	capSysAdmin = 21
	capPerfmon  = 38
	capBPF      = 39
)

func (h host) has(capability uint) bool { return h.caps&(1<<capability|1<<capSysAdmin) != 0 }

// modules lists those whose code cfg hooks.
func (c *Config) modules() []string {
	switch {
	case c.Failures:
		return []string{"ib_core", "ib_cm", "ib_umad"}
	case c.outsiders:
		return []string{"ib_core", "ib_umad"}
	}
	return []string{"ib_core"}
}

// check names all that is missing at once, so that one round of fixes is enough.
func (h host) check(cfg *Config) error {
	var missing []string
	for _, module := range cfg.modules() {
		if h.signOf(module) == "" {
			missing = append(missing, module)
		}
	}
	var modules error
	if len(missing) > 0 {
		modules = lack(fs.ErrNotExist, "kernel modules are not loaded: run `modprobe -a %s`", strings.Join(missing, " "))
	}
	privileges := h.checkPrivileges()
	if modules != nil && privileges != nil {
		return fmt.Errorf("%w; and %w", modules, privileges)
	}
	if err := errors.Join(modules, privileges); err != nil {
		return err
	}
	if !h.exists(kprobeTypeFile) {
		return lack(errors.ErrUnsupported, "this kernel has no kprobes: it needs CONFIG_KPROBE_EVENTS")
	}
	if !cfg.Traffic {
		return nil
	}
	if _, err := h.sendTraceOffsets(); !errors.Is(err, errFormattedUnsafe) {
		return err
	}
	return nil
}

const kprobeTypeFile = "sys/bus/event_source/devices/kprobe/type"

// moduleFile exists while a module is loaded, and is another file after a reload.
func moduleFile(module string) string { return "sys/module/" + module + "/initstate" }

// builtInSigns exist when a module is part of the kernel itself, and so has no moduleFile. One setting builds both
// ib_core and ib_cm, and only the first has parameters to give it a folder.
var builtInSigns = map[string]string{
	"ib_core": "sys/module/ib_core", "ib_cm": "sys/module/ib_core", "ib_umad": "sys/class/infiniband_mad",
}

// signOf returns a file that stays the same for as long as a module's code does, or "" if the kernel lacks it.
func (h host) signOf(module string) string {
	switch {
	case h.exists(moduleFile(module)):
		return moduleFile(module)
	case !h.exists(moduleFile("ib_core")) && h.exists(builtInSigns[module]): // nothing built in can need a module
		return builtInSigns[module]
	}
	return ""
}

func (h host) exists(file string) bool {
	_, err := fs.Stat(h.root, file)
	return err == nil
}

func (h host) checkPrivileges() error {
	paranoid, _ := h.number("proc/sys/kernel/perf_event_paranoid")
	switch {
	case paranoid > 2 && !h.has(capSysAdmin):
		return lack(fs.ErrPermission, "eBPF is not permitted: run as root, or grant CAP_SYS_ADMIN "+
			"(CAP_BPF and CAP_PERFMON replace CAP_SYS_ADMIN after `sysctl kernel.perf_event_paranoid=2`)")
	case !h.has(capBPF) || !h.has(capPerfmon):
		return lack(fs.ErrPermission, "eBPF is not permitted: run as root, or grant CAP_BPF and CAP_PERFMON")
	}
	if mode, _ := fs.ReadFile(h.root, "sys/kernel/security/lockdown"); strings.Contains(string(mode), "[confidentiality]") {
		return lack(fs.ErrPermission, "kernel lockdown forbids reading kernel memory: boot with lockdown=integrity")
	}
	return nil
}

func (h host) number(file string) (int, error) {
	text, err := fs.ReadFile(h.root, file)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

var traceField = regexp.MustCompile(`(\w+);\s+offset:(\d+);\s+size:(\d+);`)

// Before Linux commit 5c20311d76cb the formatted send tracepoints ask the driver for the P_Key, which can sleep, while a
// spin lock is held. That commit removed their field pkey, so the field tells even where the fix is a backport.
var errFormattedUnsafe = errors.New("MADs that the kernel itself sends have no DLID or SL, since the tracepoints that give " +
	"those can hang this kernel; update to one with the fix for CVE-2022-50472")

// sendTraceOffsets reads where the formatted send tracepoints keep the fields that bpf/snoop.c takes from them.
func (h host) sendTraceOffsets() (map[string]uint32, error) {
	format, err := h.readTracefs("events/ib_mad/ib_mad_ib_send_mad/format")
	if err != nil {
		return nil, err
	}
	sizes := map[string]string{"dlid": "4", "sl": "1", "tid": "8", "rqpn": "4"}
	offsets := map[string]uint32{}
	for _, m := range traceField.FindAllStringSubmatch(format, -1) {
		if m[1] == "pkey" {
			return nil, errFormattedUnsafe
		}
		if offset, err := strconv.ParseUint(m[2], 10, 16); err == nil && sizes[m[1]] == m[3] {
			offsets[m[1]] = uint32(offset)
		}
	}
	if len(offsets) != len(sizes) {
		return nil, fmt.Errorf("tracepoint ib_mad_ib_send_mad: %w", errLayout)
	}
	return offsets, nil
}

func (h host) readTracefs(file string) (string, error) {
	for _, dir := range []string{"sys/kernel/tracing/", "sys/kernel/debug/tracing/"} {
		_, err := fs.Stat(h.root, dir+"events")
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		text, err := fs.ReadFile(h.root, dir+file)
		switch {
		case errors.Is(err, fs.ErrPermission):
			return "", lack(fs.ErrPermission, "/%s cannot be read: run as root, or grant CAP_DAC_READ_SEARCH", dir)
		case errors.Is(err, fs.ErrNotExist):
			return "", errNoHook("the ib_mad tracepoints")
		}
		return string(text), err
	}
	return "", lack(fs.ErrNotExist, "tracefs is not mounted: run `mount -t tracefs tracefs /sys/kernel/tracing`")
}

func errNoHook(hook string) error {
	return lack(fs.ErrNotExist, "the loaded RDMA modules lack %s: load those of Linux 5.8 or later, built with tracing", hook)
}

// A lackError is advice that also matches a standard error, whose own words would add nothing.
type lackError struct {
	kind   error
	advice string
}

func lack(kind error, format string, args ...any) error {
	return &lackError{kind, fmt.Sprintf(format, args...)}
}

func (e *lackError) Error() string { return e.advice }
func (e *lackError) Unwrap() error { return e.kind }
