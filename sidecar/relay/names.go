package relay

import (
	"net/netip"
	"os"
	"strings"
	"sync"
)

// names is the hosts file that the agent keeps for a workload.
type names struct {
	path string

	mu        sync.Mutex
	read      os.FileInfo
	addresses map[string][]netip.Addr
}

// lookUp leaves out, for the sidecar, the addresses that are written in IPv6 form. Those are
// made up for the application, and Envoy must find the real server.
func (n *names) lookUp(name string, forSidecar bool) (found []netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.refresh()
	for _, address := range n.addresses[name] {
		if !forSidecar || !address.Is4In6() {
			found = append(found, address.Unmap())
		}
	}
	return found
}

func (n *names) refresh() {
	now, err := os.Stat(n.path)
	if err == nil && os.SameFile(now, n.read) && now.ModTime().Equal(n.read.ModTime()) {
		return
	}
	text, _ := os.ReadFile(n.path)
	n.read, n.addresses = now, map[string][]netip.Addr{}
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		first, rest, _ := strings.Cut(line, " ")
		if address, err := netip.ParseAddr(first); err == nil {
			for name := range strings.FieldsSeq(rest) {
				n.addresses[name] = append(n.addresses[name], address)
			}
		}
	}
}
