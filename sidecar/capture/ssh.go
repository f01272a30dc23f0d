package capture

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// sshPorts returns the ports that SSH uses or is about to, on the host whose
// files are root. It looks for a running server only among the declared ports.
func sshPorts(root fs.FS, listeners []listener, declared []uint16) []uint16 {
	// At boot, and with socket activation, only the configuration knows.
	ports := slices.Concat([]uint16{22},
		configuredPorts(root, "etc/ssh/sshd_config", 0),
		configuredPorts(root, "etc/systemd/system/ssh*.socket", 0),
		configuredPorts(root, "etc/systemd/system/ssh*.socket.d/*.conf", 0))
	var sockets []string
	searched := false
	for _, l := range listeners {
		// Only root's count, or any user could switch capture off by a program's name.
		if l.uid != 0 || !slices.Contains(declared, l.port) {
			continue
		}
		if !searched {
			sockets, searched = serverSockets(root), true
		}
		if slices.Contains(sockets, "socket:["+l.inode+"]") {
			ports = append(ports, l.port)
		}
	}
	return ports
}

// configuredPorts reads sshd's configuration and systemd's socket units, which are alike enough.
func configuredPorts(root fs.FS, pattern string, depth int) (ports []uint16) {
	const maxDepth = 4
	names, _ := fs.Glob(root, pattern)
	for _, name := range names {
		text, _ := fs.ReadFile(root, name)
		for line := range strings.Lines(string(text)) {
			words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n=\"", r) })
			if len(words) < 2 {
				continue
			}
			switch keyword := strings.ToLower(words[0]); {
			case keyword == "port" || keyword == "listenaddress" || keyword == "listenstream":
				if port, ok := portIn(words[1]); ok {
					ports = append(ports, port)
				}
			case keyword == "include" && depth < maxDepth:
				for _, included := range words[1:] {
					if !path.IsAbs(included) {
						included = "/etc/ssh/" + included
					}
					ports = append(ports, configuredPorts(root, path.Clean(included)[1:], depth+1)...)
				}
			}
		}
	}
	return ports
}

// portIn reads "22", "host:22" or "[::1]:22", and not the end of a bare IPv6 address.
func portIn(address string) (uint16, bool) {
	if _, after, bracketed := strings.Cut(address, "]:"); bracketed {
		address = after
	} else if _, after, found := strings.Cut(address, ":"); found {
		address = after
	}
	port, err := strconv.ParseUint(address, 10, 16)
	return uint16(port), err == nil
}

// serverSockets returns the open files of every running SSH server.
func serverSockets(root fs.FS) (targets []string) {
	processes, _ := fs.ReadDir(root, "proc")
	for _, process := range processes {
		dir := "proc/" + process.Name()
		if name, _ := fs.ReadFile(root, dir+"/comm"); string(name) != "sshd\n" && string(name) != "dropbear\n" {
			continue
		}
		files, _ := fs.ReadDir(root, dir+"/fd")
		for _, file := range files {
			if target, err := fs.ReadLink(root, dir+"/fd/"+file.Name()); err == nil {
				targets = append(targets, target)
			}
		}
	}
	return targets
}
