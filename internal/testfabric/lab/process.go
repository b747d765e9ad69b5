package lab

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"
)

const roleVariable = "LAB_ROLE"

// Roles are the programs that a test binary can act as, by name.
type Roles map[string]func(args []string) error

// Play belongs at the start of TestMain. In a process that [Self] made, it runs the role and exits.
func (roles Roles) Play() {
	name := os.Getenv(roleVariable)
	if name == "" {
		return
	}
	err := fmt.Errorf("TestMain lists no role %q", name)
	if role := roles[name]; role != nil {
		err = role(os.Args[1:])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Self returns a command that runs this test binary in one of its [Roles]. It works outside the guest too.
func Self(t testing.TB, role string, args ...string) *exec.Cmd {
	t.Helper()
	if os.Getenv(roleVariable) != "" {
		t.Fatal("a child process is running the tests: call Roles.Play in TestMain")
	}
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return cmd
}

// A Process is a running child. Its methods are for the test's goroutine.
type Process struct {
	Cmd *exec.Cmd
	// Stdin is the child's standard input.
	Stdin io.WriteCloser

	t      testing.TB
	output transcript
	read   int // how much of the output Expect has passed
	exited chan struct{}
	err    error // set before exited is closed
}

// A transcript collects a child's output and signals each addition.
type transcript struct {
	grew chan struct{}

	mu   sync.Mutex
	text strings.Builder
}

func (s *transcript) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case s.grew <- struct{}{}:
	default:
	}
	return s.text.Write(b)
}

// Start starts cmd and collects its standard output and error. The end of the test kills it.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t, exited: make(chan struct{})}
	p.output.grew = make(chan struct{}, 1)
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	cmd.WaitDelay = time.Second // a grandchild may hold the pipe
	var err error
	p.Stdin, err = cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("output of %s:\n%s", cmd, p.Output())
		}
	})
	return p
}

// Output returns all that the child has printed.
func (p *Process) Output() string {
	p.output.mu.Lock()
	defer p.output.mu.Unlock()
	return p.output.text.String()
}

// Send writes a line to the child.
func (p *Process) Send(line string) {
	p.t.Helper()
	_, err := io.WriteString(p.Stdin, line+"\n")
	must(p.t, err)
}

// Expect waits for the next line that contains text, and returns it.
func (p *Process) Expect(text string) string {
	p.t.Helper()
	timeout := time.After(Patience)
	for exited := false; ; {
		for line := range strings.Lines(p.Output()[p.read:]) {
			if !strings.HasSuffix(line, "\n") {
				break
			}
			p.read += len(line)
			if strings.Contains(line, text) {
				return strings.TrimSuffix(line, "\n")
			}
		}
		if exited {
			p.t.Fatalf("%s ended (%v) without printing %q", p.Cmd, p.Cmd.ProcessState, text)
		}
		select {
		case <-p.output.grew:
		case <-p.exited:
			exited = true
		case <-timeout:
			p.t.Fatalf("gave up waiting for %s to print %q", p.Cmd, text)
		}
	}
}

// Signal sends the child a signal.
func (p *Process) Signal(sig os.Signal) {
	p.t.Helper()
	must(p.t, p.Cmd.Process.Signal(sig))
}

// Kill ends the child as kill -9 does, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.Cmd.Process.Kill() // it may have ended already
	<-p.exited
}

// Wait waits for the child to end, and returns what [exec.Cmd.Wait] did.
func (p *Process) Wait() error {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("gave up waiting for %s to end", p.Cmd)
	}
	return p.err
}
