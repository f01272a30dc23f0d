// Package setup makes the namespaces, mounts and cgroups of a node. It runs in lab/cmd/node.
package setup

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

// Spec describes a node.
type Spec struct {
	// Root is the Debian root that it starts from, and never changes.
	Root string
	// Dir holds all that it writes. Its base name is the name of the node's cgroups.
	Dir string
	// Shared are files and directories that it may read.
	Shared []string
}

// Supervise starts a node, and removes what is left of it once standard input has ended.
func Supervise(spec Spec) error {
	// The reader of standard output and error may have been killed.
	signal.Ignore(syscall.SIGPIPE)
	groups, err := findCgroups(filepath.Base(spec.Dir))
	if err != nil {
		return err
	}
	if err = groups.create(); err != nil {
		err = lacks("writable cgroups", err)
	} else {
		err = runInit(spec)
	}
	return errors.Join(err, retry(groups.remove), retry(func() error { return os.RemoveAll(spec.Dir) }))
}

func runInit(spec Spec) error {
	text, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	first := exec.Command("/proc/self/exe", "init", string(text))
	first.Stdin = os.Stdin
	first.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
	}
	// It closes this pipe when it is ready, or says there why it is not.
	complaints, err := first.StderrPipe()
	if err != nil {
		return err
	}
	if err := first.Start(); err != nil {
		return lacks("new namespaces", err)
	}
	if complaint, _ := io.ReadAll(complaints); len(complaint) > 0 {
		_ = first.Wait()
		return errors.New(string(complaint))
	}
	fmt.Println(first.Process.Pid)
	return first.Wait()
}

// lacks names what this machine's kernel has refused.
func lacks(what string, err error) error {
	return fmt.Errorf("the node needs %s (%w); use a kernel that has that, and no container that withholds it", what, err)
}

// retry allows for processes outside the node, which their guards are killing meanwhile.
func retry(step func() error) (err error) {
	for range 300 {
		if err = step(); err == nil {
			return nil
		}
		time.Sleep(100 * time.Millisecond)
	}
	return err
}

// Enter replaces this process with a command in the node whose first process is pid.
func Enter(name, pid string, command []string) error {
	groups, err := findCgroups(name)
	if err != nil {
		return err
	}
	if err := groups.forProcesses().join(); err != nil {
		return err
	}
	nsenter, err := exec.LookPath("nsenter")
	if err != nil {
		return err
	}
	return syscall.Exec(nsenter, append([]string{nsenter, "--target", pid, "--all", "/usr/bin/env", "PATH=/usr/sbin:/usr/bin"}, command...), os.Environ())
}
