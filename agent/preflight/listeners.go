package preflight

import (
	"cmp"
	"io/fs"
	"net/netip"
	"os/user"
	"slices"
	"strconv"

	"mesh.internal/onboarding/sidecar/sockets"
)

const netDir = "proc/thread-self/net/"

// Listener is a listening TCP socket.
type Listener struct {
	Address netip.Addr `json:"address"`
	Port    uint16     `json:"port"`
	// Program is empty if the kernel holds the socket, or if the caller may not see who does.
	Program string `json:"program"`
	User    string `json:"user"`
}

func (l Listener) String() string {
	return netip.AddrPortFrom(l.Address, l.Port).String() + " (" + cmp.Or(l.Program, "user "+l.User) + ")"
}

func listeners(root fs.FS, running []process) []Listener {
	// Each is kept under the name that it has among a process's open files.
	byFile := map[string]Listener{}
	for _, l := range sockets.All(root) {
		byFile["socket:["+l.Inode+"]"] = Listener{Address: l.At.Addr(), Port: l.At.Port(), User: strconv.FormatUint(uint64(l.UID), 10)}
	}
	for _, p := range running {
		for _, file := range p.openFiles(root) {
			// systemd keeps a copy of each socket that it hands to a service.
			if l, listens := byFile[file]; listens && (l.Program == "" || l.Program == "systemd") {
				l.Program = p.name
				byFile[file] = l
			}
		}
	}
	found := []Listener{}
	for _, l := range byFile {
		if account, err := user.LookupId(l.User); err == nil {
			l.User = account.Username
		}
		found = append(found, l)
	}
	slices.SortFunc(found, func(a, b Listener) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), a.Address.Compare(b.Address), cmp.Compare(a.Program, b.Program))
	})
	// With SO_REUSEPORT each worker has a socket of its own.
	return slices.Compact(found)
}
