package sockets

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// OwnMark exempts a socket from the agent's firewall rules. It avoids the bits that
// kube-proxy, Calico, Cilium, Tailscale and AWS's CNI test.
const OwnMark = 0x4f

// Mark is a net.Dialer's Control function that sets OwnMark.
func Mark(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) {
		// This fails only without CAP_NET_ADMIN, and then the agent has no rules.
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, OwnMark) //nolint:gosec // A descriptor fits.
	})
}
