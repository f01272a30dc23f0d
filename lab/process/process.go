package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
)

// Spec is how to run a program.
type Spec struct {
	// Name labels the program's log.
	Name string
	// Command is the program and its arguments.
	Command []string
	// Env is the whole environment, apart from PATH and a HOME in the group's
	// directory: the user's credentials and proxies never reach the program.
	Env []string
	// Ready returns nil once the program serves. Without it, Start does not wait.
	Ready func(context.Context) error
}

// Process is a program that can be stopped and started again.
type Process struct {
	// Spec may be changed for the next Start.
	Spec Spec

	group *Group
	log   string

	mu   sync.Mutex
	runs []*run
}

// run is one start of a program, under its guard.
type run struct {
	pid    int
	orders *os.File
	// exited closes once code is set, and gone once the last descendant has ended.
	exited, gone chan struct{}
	code         int
}

// Start runs the program, which must not be running, and waits until it is ready.
func (p *Process) Start(ctx context.Context) error {
	if p.Running() {
		return fmt.Errorf("cannot start %s: it is running", p.Spec.Name)
	}
	started, err := p.launch()
	if err != nil {
		return fmt.Errorf("cannot start %s: %w\n%s", p.Spec.Name, err, p.Tail(20))
	}
	p.mu.Lock()
	p.runs = append(p.runs, started)
	p.mu.Unlock()
	if p.Spec.Ready == nil {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-started.exited:
			cancel(fmt.Errorf("it exited with code %d", started.code))
		case <-ctx.Done():
		}
	}()
	if err := Await(ctx, p.Spec.Ready); err != nil {
		return fmt.Errorf("cannot start %s: %w\n%s", p.Spec.Name, err, p.Tail(20))
	}
	return nil
}

func (p *Process) launch() (*run, error) {
	path, err := exec.LookPath(p.Spec.Command[0])
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	guardOrders, orders, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer guardOrders.Close()
	reports, guardReports, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, orders.Close())
	}

	guard := exec.Command(p.group.guard, append([]string{path}, p.Spec.Command[1:]...)...)
	guard.Dir = p.group.Dir
	guard.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.group.Dir}, p.Spec.Env...)
	guard.Stdout, guard.Stderr = log, log
	guard.ExtraFiles = []*os.File{guardOrders, guardReports}
	// A signal to our process group must not reach the guard.
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = guard.Start()
	guardReports.Close()
	if err != nil {
		return nil, errors.Join(err, orders.Close(), reports.Close())
	}

	started := &run{orders: orders, exited: make(chan struct{}), gone: make(chan struct{}), code: -1}
	_, err = fmt.Fscanln(reports, &started.pid)
	go func() {
		_, _ = fmt.Fscanln(reports, &started.code) // The code stays -1 if the guard died.
		close(started.exited)
		_ = guard.Wait()
		reports.Close()
		orders.Close()
		close(started.gone)
	}()
	if err != nil {
		return nil, errors.New("it did not run")
	}
	return started, nil
}

// running returns the current run, or nil.
func (p *Process) running() *run {
	latest := p.latest()
	if latest == nil {
		return nil
	}
	select {
	case <-latest.exited:
		return nil
	default:
		return latest
	}
}

func (p *Process) latest() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.runs) == 0 {
		return nil
	}
	return p.runs[len(p.runs)-1]
}

// Running reports whether the program is alive, even if paused.
func (p *Process) Running() bool { return p.running() != nil }

// PID is the program's process id, or 0 if it is not running.
func (p *Process) PID() int {
	if current := p.running(); current != nil {
		return current.pid
	}
	return 0
}

// Signal signals the program, if it is running, and not its descendants.
func (p *Process) Signal(signal syscall.Signal) {
	if current := p.running(); current != nil {
		_, _ = current.orders.Write([]byte{byte(signal)}) // It fails only if the program has ended.
	}
}

// Pause freezes the program. Its sockets stay open and answer nothing.
func (p *Process) Pause() { p.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Wait returns the program's exit code, which is 128 + N after signal N.
func (p *Process) Wait(ctx context.Context) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	latest := p.latest()
	select {
	case <-latest.exited:
		return latest.code, nil
	case <-ctx.Done():
		return 0, fmt.Errorf("%s did not exit: %w", p.Spec.Name, ctx.Err())
	}
}

// Stop sends SIGTERM and waits. Any exit code but 0 or that signal's is an error.
func (p *Process) Stop(ctx context.Context) error {
	p.Signal(syscall.SIGTERM)
	p.Resume()
	code, err := p.Wait(ctx)
	if err == nil && code != 0 && code != 128+int(syscall.SIGTERM) {
		return fmt.Errorf("%s exited with code %d\n%s", p.Spec.Name, code, p.Tail(20))
	}
	return err
}

// Kill is kill -9. What the program started lives on.
func (p *Process) Kill() {
	if current := p.running(); current != nil {
		p.Signal(syscall.SIGKILL)
		<-current.exited
	}
}

// KillAll kills the program and all that it has ever started, as a power cut would.
func (p *Process) KillAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, each := range p.runs {
		each.orders.Close()
	}
	for _, each := range p.runs {
		<-each.gone
	}
}

// Restart is Kill, then Start.
func (p *Process) Restart(ctx context.Context) error {
	p.Kill()
	return p.Start(ctx)
}

// Log returns all that the program and its descendants have printed.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Tail returns the last lines of Log.
func (p *Process) Tail(lines int) string {
	all := strings.Split(strings.TrimRight(p.Log(), "\n"), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
