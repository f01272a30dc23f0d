package admit

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/kind"
)

// policyRules compiles the rules of a policy that lead to a group with these labels.
func policyRules(p *policy.OnboardingPolicy, groupLabels labels.Set) []rule {
	var rules []rule
	for i, allow := range p.Spec.Allow {
		// The policy's status reports a selector that cannot be read.
		if selectors, _ := groupSelectors(allow); !selectsAny(selectors, groupLabels) {
			continue
		}
		for j, matcher := range allow.Workloads {
			if compiled, ok := compileMatcher(matcher); ok {
				compiled.source = "OnboardingPolicy " + p.Namespace + "/" + p.Name
				compiled.path = matcherPath(i, j)
				rules = append(rules, compiled)
			}
		}
	}
	return rules
}

func matcherPath(allow, workload int) string {
	return fmt.Sprintf("allow[%d].workloads[%d]", allow, workload)
}

func selectsAny(selectors []labels.Selector, set labels.Set) bool {
	return slices.ContainsFunc(selectors, func(s labels.Selector) bool { return s.Matches(set) })
}

// groupSelectors returns the selectors that can be read, and the fault of the
// first that cannot.
func groupSelectors(allow policy.Rule) (selectors []labels.Selector, fault error) {
	for i, target := range slices.Concat(allow.OnboardTo, allow.SnakeOnboardTo) {
		written := cmp.Or(target.WorkloadGroupSelector, target.SnakeWorkloadGroupSelector)
		if written == nil {
			continue
		}
		standard := metav1.LabelSelector{MatchLabels: written.MatchLabels}
		for _, requirement := range written.MatchExpressions {
			standard.MatchExpressions = append(standard.MatchExpressions, metav1.LabelSelectorRequirement(requirement))
		}
		selector, err := metav1.LabelSelectorAsSelector(&standard)
		if err != nil {
			fault = cmp.Or(fault, fmt.Errorf("onboardTo[%d].workloadGroupSelector: %w", i, err))
			continue
		}
		selectors = append(selectors, selector)
	}
	return selectors, fault
}

// compileMatcher returns false for a matcher of no known kind, which admits nobody.
func compileMatcher(matcher policy.Matcher) (rule, bool) {
	for _, k := range kind.All() {
		if conditions, ok := k.Match(matcher); ok {
			return rule{kind: k.Traits(), conditions: conditions}, true
		}
	}
	return rule{}, false
}
