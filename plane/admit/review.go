package admit

import (
	"fmt"
	"slices"

	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/kind"
)

// CheckSelectors returns the fault of the first group selector of a policy that
// is no label selector. The schema cannot check the syntax of labels.
func CheckSelectors(spec policy.Spec) error {
	for i, allow := range spec.Allow {
		if _, err := groupSelectors(allow); err != nil {
			return fmt.Errorf("allow[%d].%w", i, err)
		}
	}
	return nil
}

// reviewPolicy lists the parts of a policy that admit nobody on this plane.
func (o Options) reviewPolicy(spec policy.Spec) []string {
	var findings []string
	if err := CheckSelectors(spec); err != nil {
		findings = append(findings, err.Error())
	}
	for i, allow := range spec.Allow {
		for j, matcher := range allow.Workloads {
			compiled, known := compileMatcher(matcher)
			why := o.obstacle(compiled)
			if !known {
				why = "this version of the plane does not know its kind of identity"
			}
			if matcher.JWT != nil && !slices.Contains(o.Issuers, matcher.JWT.Issuer) {
				why = fmt.Sprintf("the plane's identity configuration does not list the issuer %q", matcher.JWT.Issuer)
			}
			if why != "" {
				findings = append(findings, matcherPath(i, j)+" admits nobody: "+why)
			}
		}
	}
	return findings
}

// ReviewSelector lists the parts of a selector that do not do what they seem to
// on this plane.
func (o Options) ReviewSelector(selector externalworkload.IdentitySelector) []string {
	var findings []string
	rules := selectorRules("", selector)
	if len(rules) == 0 {
		findings = append(findings, "identitySelector admits nobody: add an entry, or set joinToken.enable")
	}
	for _, compiled := range rules {
		if why := o.obstacle(compiled); why != "" {
			findings = append(findings, compiled.path+" admits nobody: "+why)
		}
	}
	for i, entry := range selector.Azure {
		if entry.ResourceGroup != "" && entry.Name == "" && entry.SecurityGroup == "" && entry.VirtualNetwork == "" {
			findings = append(findings, fmt.Sprintf(
				"identitySelector.azure[%d] admits the whole subscription: resourceGroup only qualifies name, securityGroup, virtualNetwork and subnet", i))
		}
	}
	return findings
}

// obstacle says what the plane lacks for a rule to admit anyone, if anything.
func (o Options) obstacle(r rule) string {
	cloud, isCloud := o.Clouds[r.kind.Name]
	if isCloud && !cloud.Trusted {
		return fmt.Sprintf("the plane's identity configuration trusts nothing in %s", r.kind.Noun)
	}
	for _, c := range r.conditions {
		if c.Origin == kind.FromAPI && !cloud.LooksUp {
			return fmt.Sprintf("%s is not signed, and the plane is not set up to ask the %s API", c.Field, r.kind.Noun)
		}
	}
	return ""
}

// Summary joins findings into a message of bounded length.
func Summary(findings []string) string {
	const most = 8
	message := ""
	for i, finding := range findings {
		if i == most {
			return fmt.Sprintf("%s; and %d more", message, len(findings)-most)
		}
		if i > 0 {
			message += "; "
		}
		message += fmt.Sprintf("%.1000s", finding)
	}
	return message
}
