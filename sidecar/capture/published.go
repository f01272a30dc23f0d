package capture

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// published notes the captured ports on which the sidecar must get past other
// software's port forwards. Docker forwards the host's own connections to a
// container, but the kernel sends none from 127.0.0.6 out of a bridge. Left
// alone they reach docker-proxy, which listens on the port as root.
type published struct {
	// held keeps a port while its container restarts.
	held []uint16
}

func (p *published) ports(listeners []listener, captured []uint16) []uint16 {
	for _, l := range listeners {
		if l.uid == 0 && !l.loopback {
			p.held = append(p.held, l.port)
		}
	}
	p.held = within(sortedSet(p.held), captured)
	if len(p.held) == 0 || routesLoopback() {
		return nil
	}
	return slices.Clone(p.held)
}

// routesLoopback reports whether the kernel lets a loopback source out of the
// host. Docker sees to that when it has no proxy, and then its forward works.
func routesLoopback() bool {
	paths, _ := filepath.Glob("/proc/sys/net/ipv4/conf/*/route_localnet")
	return slices.ContainsFunc(paths, func(path string) bool {
		setting, _ := os.ReadFile(path)
		return strings.TrimSpace(string(setting)) == "1" && filepath.Base(filepath.Dir(path)) != "lo"
	})
}
