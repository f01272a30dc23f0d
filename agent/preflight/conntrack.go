package preflight

import (
	"io/fs"
	"strconv"
)

// Conntrack is the state of the kernel's connection tracking.
type Conntrack struct {
	// Entries is 0 while nothing is tracked, and Limit is 0 while the module is not loaded.
	Entries int `json:"entries"`
	Limit   int `json:"limit"`
	// Sockets counts the TCP and UDP sockets that are open or have just been closed.
	Sockets int `json:"sockets"`
}

func conntrack(root fs.FS) Conntrack {
	setting := func(name string) (value int) {
		for _, words := range lines(root, "proc/sys/net/netfilter/"+name) {
			value, _ = strconv.Atoi(words[0])
		}
		return value
	}
	c := Conntrack{Entries: setting("nf_conntrack_count"), Limit: setting("nf_conntrack_max")}
	for _, words := range append(lines(root, netDir+"sockstat"), lines(root, netDir+"sockstat6")...) {
		switch words[0] {
		case "TCP:", "TCP6:", "UDP:", "UDP6:":
			for i := 1; i+1 < len(words); i += 2 {
				if n, _ := strconv.Atoi(words[i+1]); words[i] == "inuse" || words[i] == "tw" {
					c.Sockets += n
				}
			}
		}
	}
	return c
}
