package capture

import (
	"bufio"
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// listener is a listening TCP socket.
type listener struct {
	family family
	port   uint16
	uid    uint32
	inode  string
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
	file, err := os.Open("/proc/thread-self/net/" + f.sockets)
	if err != nil {
		return nil
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan(); lines.Scan(); {
		const local, state, owner, inode, listening = 1, 3, 7, 9, "0A"
		// Listeners come first, and a busy host has a great many other sockets.
		fields := strings.Fields(lines.Text())
		if len(fields) <= inode || fields[state] != listening {
			break
		}
		_, portText, _ := strings.Cut(fields[local], ":")
		port, portErr := strconv.ParseUint(portText, 16, 16)
		uid, uidErr := strconv.ParseUint(fields[owner], 10, 32)
		if portErr == nil && uidErr == nil {
			found = append(found, listener{family: f, port: uint16(port), uid: uint32(uid), inode: fields[inode]})
		}
	}
	return found
}
