package preflight

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"io/fs"
	"net/netip"
	"os/user"
	"slices"
	"strconv"
	"strings"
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
	sockets := map[string]Listener{}
	readSockets(root, "tcp", sockets)
	readSockets(root, "tcp6", sockets)
	for _, p := range running {
		for _, file := range p.openFiles(root) {
			// systemd keeps a copy of each socket that it hands to a service.
			if l, listens := sockets[file]; listens && (l.Program == "" || l.Program == "systemd") {
				l.Program = p.name
				sockets[file] = l
			}
		}
	}
	found := []Listener{}
	for _, l := range sockets {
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

// readSockets adds a table's listeners, each under the name that it has among a process's open files.
func readSockets(root fs.FS, table string, sockets map[string]Listener) {
	file, err := root.Open(netDir + table)
	if err != nil {
		return
	}
	defer file.Close()
	rows := bufio.NewScanner(file)
	for rows.Scan(); rows.Scan(); {
		const local, state, owner, inode, listening = 1, 3, 7, 9, "0A"
		// The kernel lists listeners first, so the rest need not be read.
		row := strings.Fields(rows.Text())
		if len(row) <= inode || row[state] != listening {
			return
		}
		if at, ok := parseSocket(row[local]); ok {
			sockets["socket:["+row[inode]+"]"] = Listener{Address: at.Addr(), Port: at.Port(), User: row[owner]}
		}
	}
}

// parseSocket reads an address that the kernel has printed as 32-bit numbers, and a port.
func parseSocket(text string) (netip.AddrPort, bool) {
	addressText, portText, _ := strings.Cut(text, ":")
	raw, addressErr := hex.DecodeString(addressText)
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	address, ok := netip.AddrFromSlice(raw)
	port, portErr := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port)), ok && addressErr == nil && portErr == nil
}
