package capture

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
)

// blockage notices a firewall that drops what capture redirects. No table can
// overrule another's drop, and counting sees every kind of firewall, legacy
// iptables included, without reading its rules.
type blockage struct {
	// The counts when a connection last got through.
	redirected, delivered uint64
}

// observe reports whether connections have been redirected since the last one
// got through. A single one may just be on its way.
func (b *blockage) observe(redirected, delivered uint64) bool {
	if delivered != b.delivered || redirected < b.redirected {
		*b = blockage{redirected, delivered}
	}
	return redirected-b.redirected > 1
}

// rivals warns of other software's chains that can take connections first or capture them again.
func rivals(foreign []*nftables.Chain) (warnings []string) {
	for _, c := range foreign {
		h := hookOf(c)
		switch {
		case strings.HasPrefix(c.Name, "ISTIO_") || strings.HasPrefix(c.Table.Name, "istio-proxy-"):
			warnings = append(warnings, "Istio's own capture rules are also in place, and may capture SSH and the agent; run `systemctl disable --now istio` and `pilot-agent istio-iptables --cleanup-only`")
		case h.kind == nftables.ChainTypeNAT && h.priority <= natPriority &&
			(h.number == *nftables.ChainHookPrerouting || h.number == *nftables.ChainHookOutput):
			warnings = append(warnings, fmt.Sprintf("NAT chain %q of table %q runs before capture, so what it translates bypasses the sidecar; give it a priority above %d",
				c.Name, c.Table.Name, natPriority))
		}
	}
	slices.Sort(warnings)
	warnings = slices.Compact(warnings)
	return warnings[:min(len(warnings), 3)]
}
