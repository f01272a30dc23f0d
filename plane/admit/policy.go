package admit

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mesh.internal/onboarding/plane/crd/policy"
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

// compileMatcher returns false for a matcher that admits nobody.
func compileMatcher(matcher policy.Matcher) (rule, bool) {
	var r rule
	switch {
	case matcher.AWS != nil && matcher.AWS.ECS == nil:
		m, instance := matcher.AWS, orZero(matcher.AWS.EC2)
		r.kind = kindAWS
		r.require("aws.accounts", awsAccount(), m.Accounts...)
		r.narrow("aws.partitions", awsPartition(), m.Partitions)
		r.narrow("aws.regions", awsRegion(), m.Regions)
		r.narrow("aws.zones", awsZone(), m.Zones)
		r.narrow("aws.ec2.iamRoleNames", awsRoleName(), instance.IAMRoleNames)
		r.narrow("aws.ec2.iam_role_names", awsRoleName(), instance.SnakeIAMRoleNames)
	case matcher.GCP != nil:
		m := matcher.GCP
		r.kind = kindGCP
		r.require("gcp.projects", gcpProjectIDOrNumber(), m.Projects...)
		r.narrow("gcp.regions", gcpRegion(), m.Regions)
		r.narrow("gcp.zones", gcpZone(), m.Zones)
		r.narrow("gcp.gce.serviceAccounts", gcpServiceAccount(), orZero(m.GCE).ServiceAccounts)
	case matcher.Azure != nil:
		m := matcher.Azure
		r.kind = kindAzure
		r.require("azure.subscriptions", azureSubscription(), m.Subscriptions...)
		r.narrow("azure.resourceGroups", azureResourceGroup(), m.ResourceGroups)
		r.narrow("azure.regions", azureRegion(), m.Regions)
		r.narrow("azure.compute.names", azureName(), orZero(m.Compute).Names)
	case matcher.JWT != nil:
		m := matcher.JWT
		r.kind = kindJWT
		r.require("jwt.issuer", jwtIssuer(), m.Issuer)
		r.narrow("jwt.subjects", jwtSubject(), m.Subjects)
		for _, wanted := range m.Attributes {
			r.conditions = append(r.conditions, condition{
				field: "jwt.attributes", attribute: jwtAttribute(wanted.Name),
				want: wanted.Values, anyValue: len(wanted.Values) == 0,
			})
		}
	default:
		return rule{}, false
	}
	return r, true
}

// require adds a condition. With no values it matches nobody.
func (r *rule) require(field string, a attribute, want ...string) {
	r.conditions = append(r.conditions, condition{field: field, attribute: a, want: want})
}

// narrow adds a condition unless the list is empty, which allows anything.
func (r *rule) narrow(field string, a attribute, want []string) {
	if len(want) > 0 {
		r.require(field, a, want...)
	}
}
