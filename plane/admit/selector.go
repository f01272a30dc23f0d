package admit

import (
	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/kind"
)

// selectorRules compiles an identity selector.
func selectorRules(source string, selector externalworkload.IdentitySelector) []rule {
	var rules []rule
	for _, k := range kind.All() {
		traits := k.Traits()
		for _, entry := range k.Select(selector) {
			rules = append(rules, rule{source: source, path: "identitySelector." + entry.Path,
				kind: traits, conditions: entry.Conditions, trustedOnly: traits.Attested})
		}
	}
	return rules
}
