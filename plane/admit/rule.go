package admit

import (
	"fmt"
	"strings"

	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

// Host is what has been verified of a host.
type Host = kind.Host

// Decision says whether a host may be in a group.
type Decision struct {
	Admitted bool `json:"admitted"`
	// Rule names the rule that admitted the host, or else the one it came nearest.
	Rule string `json:"rule,omitempty"`
	// Reason and Fix explain a refusal. They quote the host's own values and
	// never a rule's, so the host may be told.
	Reason string `json:"reason,omitempty"`
	Fix    string `json:"fix,omitempty"`
	// Undecided marks a refusal that facts from the cloud's API could reverse.
	Undecided bool `json:"undecided,omitempty"`
}

// Rules are the alternatives by which a host can join one group.
type Rules struct {
	group  string
	rules  []rule
	trusts func(registration.Identity) bool
	// external names the group's ExternalWorkload, if it has one.
	external string
	// void is why that ExternalWorkload grants nothing, if it does not.
	void *Decision
}

// A rule admits the hosts of its kind that meet all of its conditions.
type rule struct {
	// source is the object that holds the rule, and path is where.
	source, path string
	kind         kind.Traits
	conditions   kind.Conditions
	// trustedOnly confines a rule that need not name an account.
	trustedOnly bool
}

func (r rule) name() string { return strings.TrimSpace(r.source + " " + r.path) }

// A miss is how a host fell short of a rule.
type miss struct {
	rule *rule
	// failed and unknown count the conditions that are false and that cannot be told.
	failed, unknown int
	// first is the first failed condition, or else the first unknown one.
	first *kind.Condition
}

func (r *rule) try(host Host) miss {
	m := miss{rule: r}
	lookedUp := host.Cloud != nil && host.Cloud.LookedUp
	for i := range r.conditions {
		c := &r.conditions[i]
		switch have := c.Read(host); {
		case c.Holds(have):
		case len(have) == 0 && c.Origin != kind.FromIdentity && !lookedUp:
			m.unknown++
			if m.first == nil {
				m.first = c
			}
		default:
			m.failed++
			if m.failed == 1 {
				m.first = c
			}
		}
	}
	return m
}

// Decide judges a host. It does no I/O.
func (r Rules) Decide(host Host) Decision {
	k, err := kind.Of(host.Identity)
	if err != nil {
		return Decision{Reason: err.Error(), Fix: "upgrade the plane, or join the host with a token"}
	}
	hostKind := k.Traits()
	trusted := r.trusts != nil && r.trusts(host.Identity)
	var nearest miss
	var distrusting *rule
	for i := range r.rules {
		candidate := &r.rules[i]
		switch {
		case candidate.kind != hostKind:
		case candidate.trustedOnly && !trusted:
			distrusting = candidate
		default:
			m := candidate.try(host)
			if m.first == nil {
				return Decision{Admitted: true, Rule: candidate.name()}
			}
			if nearest.rule == nil || m.failed < nearest.failed {
				nearest = m
			}
		}
	}
	switch {
	case nearest.rule != nil:
		return r.explain(nearest, host)
	case distrusting != nil:
		return Decision{
			Rule:   distrusting.source,
			Reason: fmt.Sprintf("the plane does not trust %s, so the selectors of %s do not apply", k.Tenant(host.Identity), distrusting.source),
			Fix:    "add it to the plane's identity configuration",
		}
	default:
		return r.explainNoRule(hostKind)
	}
}

func (r Rules) explain(m miss, host Host) Decision {
	name, c := m.rule.name(), m.first
	if m.failed == 0 {
		return Decision{
			Rule:      name,
			Undecided: true,
			Reason:    fmt.Sprintf("%s needs the host's %s for %s, and the cloud's API has not been asked", name, c.Noun, c.Field),
			Fix:       fmt.Sprintf("give the plane access to the %s API, or match only on signed fields", m.rule.kind.Noun),
		}
	}
	has := "the host has no " + c.Noun
	if have := c.Read(host); len(have) > 0 {
		has = fmt.Sprintf("the host's %s is %s", c.Noun, quoted(have))
	}
	return Decision{
		Rule:   name,
		Reason: fmt.Sprintf("no rule admits the host to group %s; the nearest is %s, where %s does not match: %s", r.group, name, c.Field, has),
		Fix:    "change that rule, or add one that names the host",
	}
}

func (r Rules) explainNoRule(hostKind kind.Traits) Decision {
	switch {
	case r.void != nil:
		return *r.void
	case !hostKind.Attested:
		return Decision{
			Rule:   r.external,
			Reason: r.external + " does not take join tokens",
			Fix:    "set its spec.identitySelector.joinToken.enable to true",
		}
	}
	fix := "add an OnboardingPolicy to its namespace that names the host; its selector must match the group's own metadata.labels, not those under spec"
	if r.external != "" && hostKind.Selectable {
		fix = "add an entry to spec.identitySelector of " + r.external
	}
	return Decision{Reason: fmt.Sprintf("no rule admits %s hosts to group %s", hostKind.Noun, r.group), Fix: fix}
}

// quoted keeps a host's values, which others may have chosen, short and inert.
func quoted(values []string) string {
	const most = 5
	var parts []string
	for _, value := range values[:min(len(values), most)] {
		parts = append(parts, fmt.Sprintf("%.128q", value))
	}
	if len(values) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(values)-most))
	}
	return strings.Join(parts, ", ")
}
