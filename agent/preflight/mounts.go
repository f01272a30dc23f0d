package preflight

import (
	"cmp"
	"io/fs"
	"net/netip"
	"strconv"
	"strings"
)

const nfsPort = 2049

// Mount is an NFS mount over TCP.
type Mount struct {
	Path    string     `json:"path"`
	Server  netip.Addr `json:"server"`
	Port    uint16     `json:"port"`
	Version string     `json:"version"`
}

func nfsMounts(root fs.FS) []Mount {
	found := []Mount{}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for _, row := range lines(root, "proc/self/mounts") {
		const path, kind, options = 1, 2, 3
		if len(row) <= options || row[kind] != "nfs" && row[kind] != "nfs4" {
			continue
		}
		values := map[string]string{}
		for option := range strings.SplitSeq(row[options], ",") {
			name, value, _ := strings.Cut(option, "=")
			values[name] = value
		}
		server, err := netip.ParseAddr(values["addr"])
		if err != nil || !strings.HasPrefix(values["proto"], "tcp") {
			continue
		}
		port, _ := strconv.ParseUint(values["port"], 10, 16)
		found = append(found, Mount{Path: unescape.Replace(row[path]), Server: server, Port: cmp.Or(uint16(port), nfsPort), Version: values["vers"]})
	}
	return found
}
