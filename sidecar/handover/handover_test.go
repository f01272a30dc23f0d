package handover

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/lab/netns"
	"mesh.internal/onboarding/lab/programs"
)

const shared = "127.0.0.1:15006"

// machine is a network namespace in which an old sidecar listens, so that no test changes the real host's settings.
type machine struct {
	*netns.Namespace
	t        *testing.T
	stateDir string
	old      net.Listener
}

func newMachine(t *testing.T) machine {
	m := machine{Namespace: netns.New(t), t: t, stateDir: t.TempDir()}
	if _, err := os.Stat(migrateSetting); err != nil {
		programs.Unavailable(t, "the kernel is older than 5.14")
	}
	m.Shell("echo 0 >" + migrateSetting)
	m.old = m.listen()
	return m
}

// listen shares the port, as Envoy does.
func (m machine) listen() (listener net.Listener) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			programs.Check(m.t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
		})
	}}
	var err error
	m.Do(func() { listener, err = config.Listen(m.t.Context(), "tcp4", shared) })
	programs.Check(m.t, err)
	m.t.Cleanup(func() { listener.Close() })
	return listener
}

func (m machine) setting() string { return strings.TrimSpace(m.Shell("cat " + migrateSetting)) }

func (m machine) startAgent() (h *Host) {
	m.Do(func() { h = New(m.stateDir, 0, "") })
	return h
}

func (m machine) handOver(closeListeners func() error) (warning, err error) {
	h := m.startAgent()
	m.Do(func() {
		warning, err = h.Close(m.t.Context(), nil, func(context.Context) error { return closeListeners() })
	})
	return warning, err
}

func TestQueuedConnectionReachesTheNewSidecar(t *testing.T) {
	m := newMachine(t)
	caller, err := m.Dial(&net.Dialer{}, 0, shared)
	programs.Check(t, err)
	defer caller.Close()
	next := m.listen()

	// Envoy answers first, and closes its sockets a moment later.
	warning, err := m.handOver(func() error {
		time.AfterFunc(3*settleTime, func() { m.old.Close() })
		return nil
	})
	programs.Check(t, errors.Join(warning, err))
	defer time.AfterFunc(5*time.Second, func() { next.Close() }).Stop()
	accepted, err := next.Accept()
	if err != nil {
		t.Fatalf("the connection in the old sidecar's queue was lost: %v", err)
	}
	accepted.Close()
}

func TestSysctlIsLeftAsItsOwnerHadIt(t *testing.T) {
	for _, owners := range []string{"0", "1"} {
		for name, failure := range map[string]error{"closes": nil, "fails": errors.New("the admin port does not answer")} {
			t.Run(owners+" and a sidecar that "+name, func(t *testing.T) {
				m := newMachine(t)
				m.Shell("echo " + owners + " >" + migrateSetting)
				warning, err := m.handOver(func() error { m.old.Close(); return failure })
				if warning != nil || !errors.Is(err, failure) {
					t.Errorf("the warning is %v, and the error %v", warning, err)
				}
				if left, _ := os.ReadDir(m.stateDir); m.setting() != owners || len(left) > 0 {
					t.Errorf("the sysctl is %s, and the state directory holds %v", m.setting(), left)
				}
			})
		}
	}
}

func TestNextAgentUndoesWhatAKilledOneLeft(t *testing.T) {
	for name, c := range map[string]struct {
		begin   func(*Host) bool
		changed func(machine) bool
	}{
		"the sysctl": {(*Host).migrate, func(m machine) bool { return m.setting() != "0" }},
		"a pause": {func(h *Host) bool { return h.pause(h.shared(nil)) }, func(m machine) bool {
			return strings.Contains(m.Shell(programs.Need(m.t, "nft")+" list tables"), "onboarding-swap")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			killed, began := m.startAgent(), false
			m.Do(func() { began = c.begin(killed) })
			if !began || !c.changed(m) {
				t.Fatal("the handover did not change the host")
			}
			m.startAgent()
			if c.changed(m) {
				t.Error("the change is still there")
			}
		})
	}
}
