// Package handover closes a replaced sidecar's listeners, which the new sidecar
// shares. Linux resets the connections that wait in a socket's queue when the
// socket closes, so they must be moved to another socket, or kept out of the queue.
package handover

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/capture"
	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/sockets"
)

const (
	// migrateSetting has the kernel move those connections. It is there from Linux 5.14.
	migrateSetting = "/proc/sys/net/ipv4/tcp_migrate_req"
	// These files exist while the host is not as its owner left it.
	migratingFile, pausedFile = "swap-set-tcp-migrate-req", "swap-paused-connections"

	// handshakeTime is for the connections that had begun before a pause.
	handshakeTime = 200 * time.Millisecond
	// settleTime is how long no more sockets must close before all count as closed.
	settleTime, longestClose = 100 * time.Millisecond, 5 * time.Second
)

// ErrUnprotected means that a connection may have been reset.
var ErrUnprotected = errors.New("the last swap of the sidecar may have reset a connection that was just being made; set the sysctl net.ipv4.tcp_migrate_req to 1, or give the agent the capability CAP_NET_ADMIN")

// Host makes the handovers of one network namespace, one at a time.
type Host struct {
	stateDir string
	uid      uint32
	network  netns.Namespace
	mu       sync.Mutex
	paused   bool
}

// New returns the Host of sidecars that run under an account. It undoes what an agent that was killed has left.
func New(stateDir string, uid uint32, network netns.Namespace) *Host {
	h := &Host{stateDir: stateDir, uid: uid, network: network}
	_ = network.Do(h.restore)
	return h
}

// Close calls closeListeners, and keeps the connections of that moment from being lost. private are the ports that sidecars do not share.
// A warning says what could not be protected or put back.
func (h *Host) Close(ctx context.Context, private []uint16, closeListeners func(context.Context) error) (warning, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	err = h.network.Do(func() error {
		warning, err = h.close(ctx, private, closeListeners)
		return err
	})
	return warning, err
}

func (h *Host) close(ctx context.Context, private []uint16, closeListeners func(context.Context) error) (warning, err error) {
	before, patience := h.shared(private), longestClose
	switch {
	case h.migrate():
	case h.pause(before):
		time.Sleep(handshakeTime)
		patience = capture.LongestPause - handshakeTime
	default:
		warning = ErrUnprotected
	}
	// An agent that is only restarting must not leave before the sockets have closed.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if err = closeListeners(ctx); err == nil {
		h.awaitClosed(ctx, private, before)
	}
	return errors.Join(warning, h.restore()), err
}

func (h *Host) shared(private []uint16) []sockets.Listener {
	return slices.DeleteFunc(sockets.All(os.DirFS("/")), func(l sockets.Listener) bool { return l.UID != h.uid || slices.Contains(private, l.At.Port()) })
}

// awaitClosed is needed because Envoy answers before its workers have let go.
func (h *Host) awaitClosed(ctx context.Context, private []uint16, before []sockets.Listener) {
	open, since := len(before), time.Now()
	for range backoff.Every(ctx, 10*time.Millisecond) {
		still := slices.DeleteFunc(h.shared(private), func(l sockets.Listener) bool { return !slices.Contains(before, l) })
		if len(still) != open {
			open, since = len(still), time.Now()
		}
		if open < len(before) && time.Since(since) >= settleTime {
			return
		}
	}
}

func (h *Host) migrate() bool {
	switch value, err := os.ReadFile(migrateSetting); {
	case err != nil:
		return false
	case strings.TrimSpace(string(value)) != "0":
		return true
	}
	// Root could write it without the capability, but an agent that is denied that is to leave the network alone.
	if !administersNetwork() || unix.Access(migrateSetting, unix.W_OK) != nil || h.note(migratingFile) != nil {
		return false
	}
	return os.WriteFile(migrateSetting, []byte("1"), 0) == nil
}

func (h *Host) pause(listeners []sockets.Listener) bool {
	var ports []uint16
	for _, l := range listeners {
		ports = append(ports, l.At.Port())
	}
	if !administersNetwork() {
		return false
	}
	// A pause ends by itself, so it can go ahead on a full disk.
	_ = h.note(pausedFile)
	h.paused = capture.Pause(ports) == nil
	return h.paused
}

func (h *Host) note(name string) error {
	return os.WriteFile(filepath.Join(h.stateDir, name), nil, 0o600)
}

func (h *Host) noted(name string) bool {
	_, err := os.Lstat(filepath.Join(h.stateDir, name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (h *Host) restore() error {
	var errs []error
	if h.noted(migratingFile) {
		if err := os.WriteFile(migrateSetting, []byte("0"), 0); err != nil {
			errs = append(errs, errors.New("cannot put the sysctl net.ipv4.tcp_migrate_req back to 0 after a swap: "+err.Error()))
		}
	}
	if h.paused || h.noted(pausedFile) {
		// It fails where the pause did.
		_, h.paused = capture.Resume(), false
	}
	for _, name := range []string{migratingFile, pausedFile} {
		if h.noted(name) {
			_ = os.Remove(filepath.Join(h.stateDir, name))
		}
	}
	return errors.Join(errs...)
}

func administersNetwork() bool {
	var sets [2]unix.CapUserData
	return unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) == nil && sets[0].Effective&(1<<unix.CAP_NET_ADMIN) != 0
}
