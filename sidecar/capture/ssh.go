package capture

import (
	"io/fs"
	"os"
	"path"
	"regexp"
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
	// Only root's count, or any user could switch capture off by a program's name.
	listeners = slices.DeleteFunc(slices.Clone(listeners), func(l listener) bool { return l.uid != 0 || !slices.Contains(declared, l.port) })
	if len(listeners) == 0 {
		return ports
	}
	for _, server := range runningServers(root) {
		sockets, named := openFiles(root, server), commandLinePorts(root, server)
		for _, l := range listeners {
			if slices.Contains(sockets, "socket:["+l.inode+"]") || slices.Contains(named, l.port) {
				ports = append(ports, l.port)
			}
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

// runningServers returns the directory under proc of each SSH server that root started.
func runningServers(root fs.FS) (dirs []string) {
	processes, _ := fs.ReadDir(root, "proc")
	for _, process := range processes {
		dir := "proc/" + process.Name()
		if name, _ := fs.ReadFile(root, dir+"/comm"); string(name) != "sshd\n" && string(name) != "dropbear\n" {
			continue
		}
		if status, _ := fs.ReadFile(root, dir+"/status"); strings.Contains(string(status), "\nUid:\t0\t") {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// openFiles is empty under the agent's systemd unit, which has fewer capabilities than sshd.
func openFiles(root fs.FS, process string) (targets []string) {
	files, _ := fs.ReadDir(root, process+"/fd")
	for _, file := range files {
		if target, err := fs.ReadLink(root, process+"/fd/"+file.Name()); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

var (
	portOption = regexp.MustCompile(`\s-[[:alnum:]]*?(?:p\s*|o\s*(?i:port|listenaddress)[=\s]+)(\S+)`)
	fileOption = regexp.MustCompile(`\s-[[:alnum:]]*f\s*/(\S+)`)
)

// commandLinePorts reads one line of text, since sshd joins its arguments into its title.
func commandLinePorts(root fs.FS, process string) (ports []uint16) {
	raw, _ := fs.ReadFile(root, process+"/cmdline")
	line := strings.ReplaceAll(string(raw), "\x00", " ")
	for _, option := range portOption.FindAllStringSubmatch(line, -1) {
		if port, ok := portIn(option[1]); ok {
			ports = append(ports, port)
		}
	}
	if option := fileOption.FindStringSubmatch(line); option != nil {
		ports = append(ports, configuredPorts(root, option[1], 0)...)
	}
	return ports
}

// HostPorts returns the TCP ports at which other machines reach this host's own programs, and those that SSH is set up to use.
func HostPorts() (ports, ssh []uint16) {
	_, listeners := readListeners()
	for _, l := range listeners {
		if !l.loopback {
			ports = append(ports, l.port)
		}
	}
	return sortedSet(ports), sshPorts(os.DirFS("/"), nil, nil)
}
