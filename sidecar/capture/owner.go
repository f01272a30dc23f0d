package capture

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/nftables"
)

// An empty chain says whose the tables are. Unlike a lock it lasts as long as
// the rules do, through a crash or a stop, and only root can make one.
const ownerPrefix = "owner-"

// notInName is what nft could not read back from its own listing.
var notInName = regexp.MustCompile(`[^\w/.-]`)

// ownerChain names the agent that has a state directory.
func ownerChain(stateDir string) string {
	const maxName = 200
	if resolved, err := filepath.EvalSymlinks(stateDir); err == nil {
		stateDir = resolved
	}
	name := notInName.ReplaceAllString(stateDir, "_")
	return ownerPrefix + name[max(0, len(name)-maxName):]
}

// CheckAlone fails if an agent with another state directory has rules in this network namespace.
func CheckAlone(stateDir string) error {
	// Where nftables is out of reach this agent can disturb no rules.
	chains, _ := connect().ListChains()
	return otherOwner(chains, ownerChain(stateDir))
}

// otherOwner takes tables that name no owner, as an earlier release made them, for this agent's.
func otherOwner(chains []*nftables.Chain, own string) error {
	for _, c := range chains {
		if dir, found := strings.CutPrefix(c.Name, ownerPrefix); found && c.Table.Name == tableName && c.Name != own {
			return fmt.Errorf("another agent captures here, with the state directory %s; run `onboarding-agent leave --state-dir %[1]s` first, "+
				"or give this agent a network namespace of its own", dir)
		}
	}
	return nil
}
