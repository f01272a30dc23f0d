// Package sockets lists the TCP sockets that listen in a network namespace.
package sockets

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"io/fs"
	"net/netip"
	"strconv"
	"strings"

	"mesh.internal/onboarding/sidecar/netns"
)

// Listener is a listening TCP socket.
type Listener struct {
	At    netip.AddrPort
	UID   uint32
	Inode string
}

// All returns the listeners of both IP families. root is the file system that holds proc.
func All(root fs.FS) []Listener { return append(Read(root, "tcp"), Read(root, "tcp6")...) }

// In returns the listeners of a network namespace, or none if it cannot be entered.
func In(network netns.Namespace) (found []Listener) {
	_ = network.Do(func() error { found = append(Current("tcp"), Current("tcp6")...); return nil })
	return found
}

// Read returns the listeners in one of the kernel's tables, or none if it cannot be read.
func Read(root fs.FS, table string) (found []Listener) {
	file, err := root.Open("proc/thread-self/net/" + table)
	if err != nil {
		return nil
	}
	defer file.Close()
	rows := bufio.NewScanner(file)
	rows.Scan() // The heading.
	for rows.Scan() {
		const local, state, owner, inode, listening = 1, 3, 7, 9, "0A"
		// Listeners come first, and a busy host has a great many other sockets.
		row := strings.Fields(rows.Text())
		if len(row) <= inode || row[state] != listening {
			break
		}
		at, ok := parseAddress(row[local])
		if uid, err := strconv.ParseUint(row[owner], 10, 32); ok && err == nil {
			found = append(found, Listener{At: at, UID: uint32(uid), Inode: row[inode]})
		}
	}
	return found
}

// parseAddress reads an address that the kernel has printed as 32-bit numbers, and a port.
func parseAddress(text string) (netip.AddrPort, bool) {
	addressText, portText, _ := strings.Cut(text, ":")
	raw, addressErr := hex.DecodeString(addressText)
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	address, ok := netip.AddrFromSlice(raw)
	port, portErr := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port)), ok && addressErr == nil && portErr == nil
}

// Accepts reports whether a connection to an address would reach the listener.
// The table does not say whether a socket on :: refuses IPv4, so it is taken not to.
func (l Listener) Accepts(to netip.AddrPort) bool {
	own := l.At.Addr()
	return l.At.Port() == to.Port() && (own == to.Addr() || own.IsUnspecified() && (own.Is6() || to.Addr().Is4()))
}
