package process_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

func newGroup(t *testing.T) *process.Group {
	t.Helper()
	group, err := process.NewGroup(t.Context())
	programs.Check(t, err)
	t.Cleanup(func() { programs.Check(t, group.Close()) })
	return group
}

// startFamily starts a program with a child in a session of its own, as an agent has.
func startFamily(t *testing.T, group *process.Group) (parent *process.Process, child int) {
	t.Helper()
	parent, err := group.Start(t.Context(), process.Spec{Name: "family", Command: []string{"sh", "-c", "setsid sleep 600 & echo $!; exec sleep 600"}})
	programs.Check(t, err)
	programs.Check(t, process.Await(t.Context(), func(context.Context) (err error) {
		child, err = strconv.Atoi(strings.TrimSpace(parent.Log()))
		return err
	}))
	return parent, child
}

func alive(pid int) bool { return syscall.Kill(pid, 0) == nil }

func TestKillSparesDescendantsAndKillAllDoesNot(t *testing.T) {
	parent, child := startFamily(t, newGroup(t))
	parent.Kill()
	if code, err := parent.Wait(t.Context()); code != 137 || err != nil {
		t.Errorf("Wait = %d, %v; want 137", code, err)
	}
	if !alive(child) {
		t.Fatal("Kill ended the program's child")
	}
	programs.Check(t, parent.Start(t.Context()))
	parent.KillAll()
	if alive(child) || parent.Running() {
		t.Errorf("after KillAll, the first run's child is alive: %t; the program is: %t", alive(child), parent.Running())
	}
}

func TestNothingOutlivesItsOwner(t *testing.T) {
	if os.Getenv("BE_THE_OWNER") != "" {
		group := newGroup(t)
		parent, child := startFamily(t, group)
		parent.Pause()
		fmt.Println(parent.PID(), child, group.Dir)
		_, err := parent.Wait(t.Context())
		t.Fatalf("nobody killed the owner: %v", err)
	}
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Setenv("TMPDIR", t.TempDir())
			owner := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestNothingOutlivesItsOwner$")
			owner.Env = append(os.Environ(), "BE_THE_OWNER=1")
			owner.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			out, err := owner.StdoutPipe()
			programs.Check(t, err)
			programs.Check(t, owner.Start())
			var (
				parent, child int
				dir           string
			)
			_, err = fmt.Fscanln(bufio.NewReader(out), &parent, &child, &dir)
			programs.Check(t, err)
			longAgo := time.Now().Add(-time.Hour)
			programs.Check(t, os.Chtimes(dir, longAgo, longAgo))
			newGroup(t)
			if _, err := os.Stat(dir); err != nil {
				t.Errorf("a new group removed a live group's directory: %v", err)
			}

			// A terminal signals the whole process group.
			programs.Check(t, syscall.Kill(-owner.Process.Pid, signal))
			_ = owner.Wait()
			programs.Check(t, process.Await(t.Context(), func(context.Context) error {
				if alive(parent) || alive(child) {
					return errors.New("a process is left")
				}
				return nil
			}))
			newGroup(t)
			if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
				t.Errorf("a new group left the dead group's directory: %v", err)
			}
		})
	}
}

func TestStartSaysWhyAProgramIsNotReady(t *testing.T) {
	t.Setenv("SECRET", "of the user")
	_, err := newGroup(t).Start(t.Context(), process.Spec{
		Name:    "broken",
		Command: []string{"sh", "-c", `echo "last words: $GIVEN$SECRET."; exit 3`},
		Env:     []string{"GIVEN=goodbye"},
		Ready:   func(context.Context) error { return errors.New("no answer") },
	})
	if want := "cannot start broken: it exited with code 3: no answer\nlast words: goodbye."; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestGroupsNeverShareAPort(t *testing.T) {
	// Without reservations, 600 draws from 12,000 would repeat one almost surely.
	seen := map[int]bool{}
	for range 3 {
		group := newGroup(t)
		for range 200 {
			port, err := group.Port()
			programs.Check(t, err)
			if seen[port] {
				t.Fatalf("port %d was given twice", port)
			}
			seen[port] = true
		}
	}
}
