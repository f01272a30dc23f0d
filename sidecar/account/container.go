package account

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// inContainer goes by the variable that the agent's image sets, and that no systemd unit inherits.
func inContainer() bool { return os.Getenv("container") != "" }

// changesUser reports whether the agent runs other programs under other accounts. In a container whose capabilities
// are dropped, root cannot. On a host that is a fault, and no reason to give a probe or a sidecar root's files.
func changesUser() bool {
	if os.Geteuid() != 0 {
		return false
	}
	var sets [2]unix.CapUserData
	return !inContainer() || unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) != nil ||
		sets[0].Effective&(1<<unix.CAP_SETUID) != 0
}

// ShareLog lets the account open the pipe to a container's log by name, as Envoy does for an access log at /dev/stdout.
func (a Account) ShareLog(stream *os.File) {
	if info, err := stream.Stat(); err == nil && info.Mode().Type() == fs.ModeNamedPipe && inContainer() && changesUser() {
		// Envoy names the file if it cannot open it.
		_ = stream.Chown(int(a.UID), int(a.GID))
	}
}
