// Package preflight says what joining the mesh would do to a host that is in
// use. Gather reads the host and changes nothing; Judge is pure.
package preflight

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"mesh.internal/onboarding/sidecar/capture"
)

// Facts is what a host has that capture would affect.
type Facts struct {
	// Root says whether the facts are whole. Only root sees the firewall, and the programs of other accounts.
	Root      bool       `json:"root"`
	Listeners []Listener `json:"listeners"`
	NFSMounts []Mount    `json:"nfsMounts"`
	Docker    bool       `json:"docker"`
	Firewall  Firewall   `json:"firewall"`
	Conntrack Conntrack  `json:"conntrack"`
	// Fapolicyd says that it runs, and enforces its rules.
	Fapolicyd bool `json:"fapolicyd"`
	// NoResolvConf says that /etc/resolv.conf is missing, or is a link that leads nowhere.
	NoResolvConf bool `json:"noResolvConf"`
	// Glibc and Systemd are versions, and are empty where there is none.
	Glibc   string `json:"glibc"`
	Systemd string `json:"systemd"`
}

// Gather reads the facts of this host. It dials nothing, and touches no mount, which might hang.
func Gather(ctx context.Context) Facts {
	root := os.DirFS("/")
	facts := fromFiles(root)
	facts.Glibc, facts.Systemd = glibcVersion(ctx), systemdVersion(ctx)
	facts.Root = os.Geteuid() == 0
	if !facts.Root {
		return facts
	}
	if err := capture.Check(); err != nil {
		facts.Firewall.Error = err.Error()
	} else {
		facts.Firewall.readTables()
	}
	return facts
}

// fromFiles returns the facts that files hold, on the host whose files are root.
func fromFiles(root fs.FS) Facts {
	running := processes(root)
	runs := func(name string) bool {
		return slices.ContainsFunc(running, func(p process) bool { return p.name == name })
	}
	permissive := slices.ContainsFunc(lines(root, "etc/fapolicyd/fapolicyd.conf"), func(words []string) bool {
		return strings.Join(words, "") == "permissive=1"
	})
	_, err := fs.Stat(root, "etc/resolv.conf")
	return Facts{
		Listeners: listeners(root, running), NFSMounts: nfsMounts(root), Firewall: firewallFiles(root), Conntrack: conntrack(root),
		Docker: runs("dockerd"), Fapolicyd: runs("fapolicyd") && !permissive, NoResolvConf: errors.Is(err, fs.ErrNotExist),
	}
}

// lines returns the words of each line that has any. A file that is absent has none.
func lines(root fs.FS, name string) (found [][]string) {
	text, _ := fs.ReadFile(root, name)
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 0 {
			found = append(found, words)
		}
	}
	return found
}
