// Command node is the part of package lab/node that must be a process of its own.
//
//	node supervise SPEC               makes a node, prints its process id, and cleans up when standard input ends
//	node init SPEC                    is the node's first process
//	node enter NAME PID COMMAND...    runs a command in the node
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"

	"mesh.internal/onboarding/lab/node/setup"
)

// Each thread has its own cgroup namespace, and other programs enter the first thread's.
func init() { runtime.LockOSThread() }

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) > 3 && args[0] == "enter" {
		return setup.Enter(args[1], args[2], args[3:])
	}
	var spec setup.Spec
	if len(args) == 2 && json.Unmarshal([]byte(args[1]), &spec) == nil {
		switch args[0] {
		case "supervise":
			return setup.Supervise(spec)
		case "init":
			return setup.Init(spec)
		}
	}
	return errors.New("usage: node supervise SPEC | init SPEC | enter NAME PID COMMAND")
}
