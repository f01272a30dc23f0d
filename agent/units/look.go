package units

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"

	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/systemd"
)

// State is how an application's unit runs.
type State struct {
	Name string
	// Known says that systemd has the unit, and Running that it has a main process.
	Known, Running bool
	// Outside says that this process is not in the workload's namespace.
	Outside bool
	// AsksHost says that it can reach a daemon of the host for its look-ups, as after that daemon's restart.
	AsksHost bool
	AsRoot   bool
	// Socket is a socket unit that starts it, and which listens in the host's network.
	Socket string
}

// Inside reports whether the unit runs in the workload's namespace.
func (s State) Inside() bool { return s.Running && !s.Outside }

// Look returns the state of a workload's units.
func Look(ctx context.Context, workload string, units []string) (states []State, err error) {
	err = systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		for _, unit := range units {
			states = append(states, look(ctx, conn, netns.Of(workload), unit))
		}
		return ctx.Err()
	})
	return states, err
}

func look(ctx context.Context, conn *dbus.Conn, network netns.Namespace, unit string) State {
	s := State{Name: unit, Known: property[string](ctx, conn, unit, "Unit", "LoadState") != "not-found"}
	user := property[string](ctx, conn, unit, "Service", "User")
	s.AsRoot = s.Known && (user == "" || user == "root" || user == "0") && !property[bool](ctx, conn, unit, "Service", "DynamicUser")
	for _, trigger := range property[[]string](ctx, conn, unit, "Unit", "TriggeredBy") {
		if strings.HasSuffix(trigger, ".socket") {
			s.Socket = trigger
		}
	}
	pid := int(property[uint32](ctx, conn, unit, "Service", "MainPID"))
	// Until it has become the application, the process is one of systemd's, and has yet to enter the namespace.
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	s.Running = len(name) > 0 && name[0] != '(' && !bytes.HasPrefix(name, []byte("systemd"))
	if !s.Running {
		return s
	}
	inside, err := network.Holds(pid)
	s.Outside = err == nil && !inside
	mounts, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", pid))
	for _, socket := range lookUpSockets() {
		_, err := os.Stat(socket)
		s.AsksHost = s.AsksHost || inside && err == nil && len(mounts) > 0 && !bytes.Contains(mounts, []byte(" "+socket+" "))
	}
	return s
}

// property is the zero value if systemd does not say.
func property[T bool | uint32 | string | []string](ctx context.Context, conn *dbus.Conn, unit, kind, name string) (value T) {
	if found, err := conn.GetUnitTypePropertyContext(ctx, unit, kind, name); err == nil {
		value, _ = found.Value.Value().(T)
	}
	return value
}
