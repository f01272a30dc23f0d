// Package control is the socket by which commands talk to a running agent.
// Anyone on the host may read the status. Only root, or the agent's own
// account, may give orders.
package control

import (
	"fmt"
	"os"
	"path/filepath"
)

const socketName = "control.sock"

// Verb is what a request asks for.
type Verb string

// The requests.
const (
	watch    Verb = "watch"
	Cordon   Verb = "cordon"
	Uncordon Verb = "uncordon"
	Leave    Verb = "leave"
	Restart  Verb = "restart"
	Reload   Verb = "reload"
)

// Order is one line of JSON from a client.
type Order struct {
	Verb Verb `json:"verb"`
	// Workload is empty for the whole host.
	Workload string `json:"workload,omitempty"`
	// Holder is who sets or lifts a cordon.
	Holder       string `json:"holder,omitempty"`
	KeepIdentity bool   `json:"keepIdentity,omitempty"`
}

// reply is one line of JSON from the agent. A watch gets one for each change.
type reply struct {
	Status *Status `json:"status,omitempty"`
	Error  string  `json:"error,omitempty"`
}

// atSocket calls use with a name for the socket that is short enough, however long the directory's is.
func atSocket[T any](dir string, use func(path string) (T, error)) (T, error) {
	if path := filepath.Join(dir, socketName); len(path) < 100 {
		return use(path)
	}
	open, err := os.Open(dir)
	if err != nil {
		return *new(T), err
	}
	defer open.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", open.Fd(), socketName))
}
