package capture

import (
	"errors"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/sidecar/sockets"
)

// listener is a listening TCP socket.
type listener struct {
	family   family
	port     uint16
	uid      uint32
	inode    string
	loopback bool
}

// readListeners returns the families that the kernel has, and their listeners.
func readListeners() (families []family, listeners []listener) {
	families = []family{ipv4(), ipv6()}
	if socket, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err == nil {
		unix.Close(socket) //nolint:errcheck // It was never used.
	} else if errors.Is(err, unix.EAFNOSUPPORT) {
		families = families[:1]
	}
	for _, f := range families {
		listeners = append(listeners, f.listeners()...)
	}
	return families, listeners
}

// listeners is empty if /proc cannot be read: sshd's configuration still protects SSH.
func (f family) listeners() (found []listener) {
	for _, l := range sockets.Current(f.sockets) {
		found = append(found, listener{family: f, port: l.At.Port(), uid: l.UID, inode: l.Inode, loopback: l.At.Addr().IsLoopback()})
	}
	return found
}
