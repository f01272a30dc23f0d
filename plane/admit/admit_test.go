package admit

import (
	"fmt"
	"strings"
	"testing"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

const subscription = "0a1b2c3d-0000-4000-8000-00000000abcd"

func parse[T any](t testing.TB, text string) T {
	t.Helper()
	var value T
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

// hostOf returns a host of a kind with every fact known.
func hostOf(t testing.TB, name string) Host {
	t.Helper()
	return parse[Host](t, map[string]string{
		"aws": `
identity:
  aws: {partition: aws, account: "012345678901", region: eu-west-1, zone: eu-west-1a, ec2: {instanceId: i-1, iamRole: {name: ledger}}}
cloud:
  lookedUp: true
  aws:
    imageId: ami-1
    roleArn: arn:aws:iam::012345678901:role/apps/ledger
    securityGroupIds: [sg-1, sg-2]
    securityGroupNames: [web, db]
    tags: {Team: pay, Bare: ""}`,
		"gcp": `
identity:
  gcp: {projectId: shop, projectNumber: "42", region: us-east1, zone: us-east1-b, gce: {instanceId: "7", name: vm-1, serviceAccount: vm@shop.example}}
cloud: {lookedUp: true, gcp: {tags: [web, db], labels: {team: pay}}}`,
		"azure": `
identity:
  azure: {subscription: ` + subscription + `, resourceGroup: Apps, region: westeurope, compute: {instanceId: u-1, name: VM-1}}
cloud:
  lookedUp: true
  azure:
    securityGroups: [{resourceGroup: Net, name: Web}]
    subnets:
    - {virtualNetwork: {resourceGroup: Net, name: Hub}, name: Front}
    - {virtualNetwork: {resourceGroup: Net, name: Spoke}, name: Back}`,
		"jwt":   `identity: {jwt: {issuer: "https://id.example", subject: node-1, attributes: {rack: r4, site: ""}}}`,
		"ecs":   `identity: {aws: {partition: aws, account: "012345678901", region: eu-west-1, zone: eu-west-1a, ecs: {taskId: t, cluster: batch, iam_role: {name: ledger}}}}`,
		"token": `identity: {joinToken: {token: t, key: k}}`,
	}[name])
}

// signedOnly is a host as the plane knows it without the cloud's API.
func signedOnly(host Host) Host {
	id := host.Identity.DeepCopy()
	facts := &onboarding.CloudFacts{}
	if id.AWS != nil {
		id.AWS.EC2.IAMRole = nil
		facts.AWS = &onboarding.AWSFacts{ImageID: host.Cloud.AWS.ImageID}
	}
	if id.Azure != nil {
		id.Azure.ResourceGroup, id.Azure.Region, id.Azure.Compute.Name = "", "", ""
	}
	return Host{Identity: *id, Cloud: facts}
}

func trustAll(registration.Identity) bool { return true }

func plainGroup() *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Namespace: "pay", Name: "ledger", Labels: map[string]string{"app": "ledger"}}
}

func externalSources(selector externalworkload.IdentitySelector) Sources {
	group := plainGroup()
	group.Annotations = map[string]string{externalworkload.SourceAnnotation: "pay/ledger"}
	return Sources{Group: group, External: &externalworkload.ExternalWorkload{Spec: externalworkload.Spec{IdentitySelector: selector}}}
}

func policyOf(t testing.TB, matchers, selector string) policy.OnboardingPolicy {
	t.Helper()
	return parse[policy.OnboardingPolicy](t, fmt.Sprintf(
		`{metadata: {namespace: pay, name: p}, spec: {allow: [{workloads: [%s], onboardTo: [{workloadGroupSelector: %s}]}]}}`, matchers, selector))
}

func policySources(policies ...policy.OnboardingPolicy) Sources {
	return Sources{Group: plainGroup(), Policies: policies}
}

// A fieldCase is one field with a value that admits the host and one that does not.
type fieldCase struct {
	host, field, admits, refuses string
	// unsigned fields cannot be judged without the cloud's API.
	unsigned bool
}

func (c fieldCase) run(t *testing.T, compile func(entry string) Rules) {
	t.Run(c.host+" "+c.refuses, func(t *testing.T) {
		host := hostOf(t, c.host)
		if got := compile(c.admits).Decide(host); !got.Admitted || got.Rule == "" {
			t.Errorf("%s: %+v, want admitted by a named rule", c.admits, got)
		}
		if got := compile(c.refuses).Decide(host); got.Admitted || got.Undecided || !strings.Contains(got.Reason, c.field+" does not match") {
			t.Errorf("%s: %+v, want refused for %s", c.refuses, got, c.field)
		}
		if got := compile(c.admits).Decide(signedOnly(host)); got.Admitted == c.unsigned || got.Undecided != c.unsigned {
			t.Errorf("%s with only signed facts: %+v, want undecided=%t", c.admits, got, c.unsigned)
		}
	})
}

func TestEachSelectorFieldAdmitsAndRefuses(t *testing.T) {
	for _, c := range []fieldCase{
		{"aws", "iamRole", "iamRole: ledger", "iamRole: Ledger", true},
		{"aws", "iamRole", "iamRole: 'arn:aws:iam::012345678901:role/apps/ledger'", "iamRole: 'arn:aws:iam::999999999999:role/apps/ledger'", true},
		{"aws", "securityGroupName", "securityGroupName: db", "securityGroupName: sg-1", true},
		{"aws", "securityGroupId", "securityGroupId: sg-2", "securityGroupId: sg-", true},
		{"aws", "imageId", "imageId: ami-1", "imageId: ami-11", false},
		{"aws", "instanceId", "instanceId: i-1", "instanceId: 'i-*'", false},
		{"aws", "zone", "zone: eu-west-1a", "zone: eu-west-1", false},
		{"aws", "region", "region: eu-west-1", "region: eu-west-1a", false},
		{"aws", "tag", "tag: {key: Team, value: pay}", "tag: {key: Team, value: Pay}", true},
		{"aws", "tag", "tag: {key: Team}", "tag: {key: team}", true},
		{"aws", "tag", "tag: {key: Bare, value: ''}", "tag: {key: Team, value: ''}", true},
		{"aws", "zone", "region: eu-west-1, zone: eu-west-1a", "region: eu-west-1, zone: eu-west-1b", false},
		{"gcp", "serviceAccount", "serviceAccount: vm@shop.example", "serviceAccount: vm", false},
		{"gcp", "name", "name: vm-1", "name: vm-2", false},
		{"gcp", "tag", "tag: db", "tag: team", true},
		{"gcp", "projectId", "projectId: shop", "projectId: shop2", false},
		{"gcp", "zone", "zone: us-east1-b", "zone: us-east1", false},
		{"gcp", "label", "label: {key: team, value: pay}", "label: {key: team, value: ads}", true},
		{"gcp", "label", "label: {key: team}", "label: {key: web}", true},
		{"azure", "subscriptionId", "subscriptionId: " + strings.ToUpper(subscription), "subscriptionId: other", false},
		{"azure", "name", "resourceGroup: apps, name: vm-1", "resourceGroup: apps, name: vm-2", true},
		{"azure", "resourceGroup", "resourceGroup: APPS, name: VM-1", "resourceGroup: net, name: vm-1", true},
		{"azure", "securityGroup", "resourceGroup: net, securityGroup: web", "resourceGroup: net, securityGroup: db", true},
		{"azure", "securityGroup", "resourceGroup: Net, securityGroup: Web", "resourceGroup: apps, securityGroup: web", true},
		{"azure", "virtualNetwork", "resourceGroup: net, virtualNetwork: spoke", "resourceGroup: apps, virtualNetwork: spoke", true},
		{"azure", "subnet", "resourceGroup: net, virtualNetwork: hub, subnet: front", "resourceGroup: net, virtualNetwork: hub, subnet: back", true},
	} {
		c.run(t, func(entry string) Rules {
			return Compile(externalSources(parse[externalworkload.IdentitySelector](t, c.host+": [{"+entry+"}]")), trustAll)
		})
	}
}

func TestEachPolicyFieldAdmitsAndRefuses(t *testing.T) {
	const account, project, tenant, issuer = "accounts: ['012345678901'], ", "projects: [shop], ", "subscriptions: [" + subscription + "], ", "issuer: 'https://id.example', "
	for _, c := range []fieldCase{
		{"aws", "aws.accounts", "accounts: ['111111111111', '012345678901']", "accounts: ['111111111111']", false},
		{"aws", "aws.accounts", account + "regions: [], ec2: {}", "accounts: []", false},
		{"aws", "aws.partitions", account + "partitions: [aws]", account + "partitions: [aws-cn]", false},
		{"aws", "aws.regions", account + "regions: [us-east-1, eu-west-1]", account + "regions: [us-east-1]", false},
		{"aws", "aws.zones", account + "zones: [eu-west-1a]", account + "zones: [eu-west-1b]", false},
		{"aws", "aws.ec2.iamRoleNames", account + "ec2: {iamRoleNames: [ledger]}", account + "ec2: {iamRoleNames: [admin]}", true},
		{"aws", "aws.ec2.iam_role_names", account + "ec2: {iam_role_names: [ledger]}", account + "ec2: {iam_role_names: [admin]}", true},
		{"gcp", "gcp.projects", "projects: [shop]", "projects: [other]", false},
		{"gcp", "gcp.projects", "projects: ['42']", "projects: ['4']", false},
		{"gcp", "gcp.regions", project + "regions: [us-east1]", project + "regions: [us-west1]", false},
		{"gcp", "gcp.zones", project + "zones: [us-east1-b]", project + "zones: [us-east1-c]", false},
		{"gcp", "gcp.gce.serviceAccounts", project + "gce: {serviceAccounts: [vm@shop.example]}", project + "gce: {serviceAccounts: [x@shop.example]}", false},
		{"azure", "azure.subscriptions", "subscriptions: [" + strings.ToUpper(subscription) + "]", "subscriptions: [other]", false},
		{"azure", "azure.resourceGroups", tenant + "resourceGroups: [apps]", tenant + "resourceGroups: [net]", true},
		{"azure", "azure.regions", tenant + "regions: [WestEurope]", tenant + "regions: [eastus]", true},
		{"azure", "azure.compute.names", tenant + "compute: {names: [vm-1]}", tenant + "compute: {names: [vm-2]}", true},
		{"jwt", "jwt.issuer", "issuer: 'https://id.example'", "issuer: 'https://id.example/'", false},
		{"jwt", "jwt.subjects", issuer + "subjects: [node-0, node-1]", issuer + "subjects: [Node-1]", false},
		{"jwt", "jwt.attributes", issuer + "attributes: [{name: rack, values: [r3, r4]}]", issuer + "attributes: [{name: rack, values: [r3]}]", false},
		{"jwt", "jwt.attributes", issuer + "attributes: [{name: rack}, {name: site}]", issuer + "attributes: [{name: rack}, {name: row}]", false},
	} {
		c.run(t, func(matcher string) Rules {
			// A policy names its own accounts, so it needs no trust.
			return Compile(policySources(policyOf(t, "{"+c.host+": {"+matcher+"}}", "{}")), nil)
		})
	}
}

func TestPolicySelectsGroupsOfItsNamespaceByLabel(t *testing.T) {
	const matcher = "{gcp: {projects: [shop]}}"
	for selector, want := range map[string]bool{
		"{}":                              true,
		"null":                            false,
		"{matchLabels: {app: ledger}}":    true,
		"{matchLabels: {app: other}}":     false,
		"{matchLabels: {'not a key': x}}": false,
		"{matchExpressions: [{key: app, operator: In, values: [a, ledger]}]}": true,
		"{matchExpressions: [{key: app, operator: NotIn, values: [ledger]}]}": false,
		"{matchExpressions: [{key: tier, operator: DoesNotExist}]}":           true,
	} {
		if got := Compile(policySources(policyOf(t, matcher, selector)), nil).Decide(hostOf(t, "gcp")); got.Admitted != want {
			t.Errorf("%s: %+v, want admitted=%t", selector, got, want)
		}
	}
	elsewhere := policyOf(t, matcher, "{}")
	elsewhere.Namespace = "other"
	if got := Compile(policySources(elsewhere), nil).Decide(hostOf(t, "gcp")); got.Admitted {
		t.Errorf("a policy of another namespace admits: %+v", got)
	}
}

func TestDecisions(t *testing.T) {
	external := func(selector string) Sources {
		return externalSources(parse[externalworkload.IdentitySelector](t, selector))
	}
	with := func(sources Sources, change func(*Sources)) Sources {
		change(&sources)
		return sources
	}
	fromElsewhere := func(consent string) Sources {
		return with(external("joinToken: {enable: true}"), func(s *Sources) {
			s.Group.GetAnnotations()[externalworkload.SourceAnnotation] = "team/ledger"
			s.Namespace = &metav1.ObjectMeta{Name: "pay", Annotations: map[string]string{externalworkload.ConsentAnnotation: consent}}
		})
	}
	for _, c := range []struct {
		name, host string
		sources    Sources
		untrusted  bool
		// One of these is expected: the rule that admits, or part of the reason.
		rule, reason string
	}{
		{name: "deny by default", host: "aws", sources: policySources(), reason: "no rule admits AWS hosts to group pay/ledger"},
		{name: "a plain group takes tokens", host: "token", sources: policySources(), rule: "a join token of group pay/ledger"},
		{name: "tokens are off", host: "token", sources: external("aws: [{region: x}]"), reason: "ExternalWorkload pay/ledger does not take join tokens"},
		{name: "tokens are on", host: "token", sources: external("joinToken: {enable: true}"), untrusted: true, rule: "ExternalWorkload pay/ledger identitySelector.joinToken"},
		{name: "tokens admit no cloud host", host: "gcp", sources: external("joinToken: {enable: true}"), reason: "no rule admits GCP hosts"},
		{name: "any entry is enough", host: "aws", sources: external("aws: [{region: x}, {region: eu-west-1}]"), rule: "ExternalWorkload pay/ledger identitySelector.aws[1]"},
		{name: "an entry is for one cloud", host: "gcp", sources: external("aws: [{zone: us-east1-b}]"), reason: "no rule admits GCP hosts"},
		{name: "empty aws entry", host: "aws", sources: external("aws: [{}, {region: ''}]"), reason: "no rule admits AWS hosts"},
		{name: "empty gcp entry", host: "gcp", sources: external("gcp: [{}]"), reason: "no rule admits GCP hosts"},
		{name: "resource group alone", host: "azure", sources: external("azure: [{}, {resourceGroup: apps}]"), reason: "no rule admits Azure hosts"},
		{name: "name without resource group", host: "azure", sources: external("azure: [{name: vm-1}]"), reason: "resourceGroup does not match"},
		{name: "untrusted account", host: "aws", sources: external("aws: [{region: eu-west-1}]"), untrusted: true, reason: "does not trust AWS account 012345678901"},
		{name: "untrusted project, though named", host: "gcp", sources: external("gcp: [{projectId: shop}]"), untrusted: true, reason: "does not trust GCP project shop"},
		{name: "untrusted subscription", host: "azure", sources: external("azure: [{subscriptionId: " + subscription + "}]"), untrusted: true, reason: "does not trust Azure subscription"},
		{name: "workload gone", host: "token", sources: with(external("{}"), func(s *Sources) { s.External = nil }), reason: "which does not exist"},
		{name: "consent", host: "token", sources: fromElsewhere("ads, team"), rule: "ExternalWorkload team/ledger identitySelector.joinToken"},
		{name: "no consent", host: "token", sources: fromElsewhere("team2,*"), reason: "namespace pay has not consented"},
		{
			name: "a policy covers a workload's group too", host: "jwt", rule: "OnboardingPolicy pay/p allow[0].workloads[0]",
			sources: with(external("{}"), func(s *Sources) {
				s.Policies = append(s.Policies, policyOf(t, "{jwt: {issuer: 'https://id.example'}}", "{}"))
			}),
		},
		{name: "ecs matcher, ECS task", host: "ecs", sources: policySources(policyOf(t, "{aws: {accounts: ['012345678901'], ecs: {}}}", "{}")), rule: "OnboardingPolicy pay/p allow[0].workloads[0]"},
		{name: "a task's cluster and role", host: "ecs", sources: policySources(policyOf(t, "{aws: {accounts: ['012345678901'], zones: [eu-west-1a], ecs: {clusters: [batch], iamRoleNames: [ledger]}}}", "{}")), rule: "OnboardingPolicy pay/p allow[0].workloads[0]"},
		{name: "another account's task", host: "ecs", sources: policySources(policyOf(t, "{aws: {accounts: ['999999999999'], ecs: {}}}", "{}")), reason: "aws.accounts does not match"},
		{name: "another cluster", host: "ecs", sources: policySources(policyOf(t, "{aws: {accounts: ['012345678901'], ecs: {clusters: [web]}}}", "{}")), reason: `cluster is "batch"`},
		{name: "another task role", host: "ecs", sources: policySources(policyOf(t, "{aws: {accounts: ['012345678901'], ecs: {iamRoleNames: [web]}}}, {aws: {accounts: ['012345678901'], ecs: {iam_role_names: [web]}}}", "{}")), reason: `role is "ledger"`},
		{name: "rules for instances admit no task", host: "ecs", sources: policySources(policyOf(t, "{aws: {accounts: ['012345678901']}}, {aws: {accounts: ['012345678901'], ec2: {}}}", "{}")), reason: "no rule admits ECS hosts"},
		{name: "nor does a selector", host: "ecs", sources: external("aws: [{region: eu-west-1}]"), reason: "no rule admits ECS hosts"},
		{name: "ecs matcher, EC2 instance", host: "aws", sources: policySources(policyOf(t, "{aws: {accounts: ['012345678901'], ecs: {}}}", "{}")), reason: "no rule admits AWS hosts"},
		{
			name: "the nearest rule is named", host: "aws",
			sources: external("aws: [{region: x, zone: x}, {region: eu-west-1, securityGroupId: sg-9}]"),
			reason:  `the nearest is ExternalWorkload pay/ledger identitySelector.aws[1], where securityGroupId does not match: the host's security group id is "sg-1", "sg-2"`,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := Compile(c.sources, func(registration.Identity) bool { return !c.untrusted }).Decide(hostOf(t, c.host))
			if c.rule != "" && got != (Decision{Admitted: true, Rule: c.rule}) {
				t.Errorf("%+v, want admitted by %s", got, c.rule)
			}
			if c.rule == "" && (got.Admitted || got.Undecided || got.Fix == "" || !strings.Contains(got.Reason, c.reason)) {
				t.Errorf("%+v, want a refusal with a fix that says %q", got, c.reason)
			}
		})
	}
}

func TestMissingFactsLeaveOpenOnlyWhatTheyCouldChange(t *testing.T) {
	for selector, undecided := range map[string]bool{
		"aws: [{region: x}, {tag: {key: Team}}]": true,
		"aws: [{region: x, tag: {key: Team}}]":   false,
		"aws: [{imageId: ami-1}]":                true,
	} {
		host := Host{Identity: hostOf(t, "aws").Identity}
		got := Compile(externalSources(parse[externalworkload.IdentitySelector](t, selector)), trustAll).Decide(host)
		if got.Admitted || got.Undecided != undecided {
			t.Errorf("%s: %+v, want refused with undecided=%t", selector, got, undecided)
		}
	}
}

func TestRefusalKeepsTheRulesValuesFromTheHost(t *testing.T) {
	got := Compile(policySources(policyOf(t, "{aws: {accounts: ['999999999999']}}", "{}")), nil).Decide(hostOf(t, "aws"))
	if text := got.Reason + got.Fix; strings.Contains(text, "999999999999") || !strings.Contains(text, "012345678901") {
		t.Errorf("%+v, want the host's account and not the policy's", got)
	}
}

func TestPolicyStatus(t *testing.T) {
	options := Options{Clouds: map[kind.Name]Cloud{"aws": {Trusted: true, LooksUp: true}, "ecs": {Trusted: true}, "gcp": {Trusted: true}, "azure": {Trusted: true}}, Issuers: []string{"https://id.example"}}
	groups := []*networkingv1.WorkloadGroup{{ObjectMeta: *plainGroup()}, {}}
	for _, c := range []struct {
		matchers, selector string
		groups             int32
		reason, message    string
	}{
		{"{aws: {accounts: [a], ec2: {iamRoleNames: [r]}}}, {jwt: {issuer: 'https://id.example'}}", "{}", 2, "InEffect", ""},
		{"{gcp: {projects: [p]}}", "{matchLabels: {app: ledger}}", 1, "InEffect", ""},
		{"{gcp: {projects: [p]}}", "{matchLabels: {app: x}}", 0, "NoGroupSelected", "metadata.labels"},
		{"{gcp: {projects: [p]}}", "{matchLabels: {'a b': x}}", 0, "IdleRules", "allow[0].onboardTo[0].workloadGroupSelector"},
		{"{aws: {accounts: [a]}}, {aws: {accounts: [a], ecs: {}}}", "{}", 2, "IdleRules", "allow[0].workloads[1] admits nobody: aws.ecs is not signed"},
		{"{jwt: {issuer: 'https://id.example/'}}", "{}", 2, "IdleRules", `does not list the issuer "https://id.example/"`},
		{"{azure: {subscriptions: [s], regions: [r]}}", "{}", 2, "IdleRules", "azure.regions is not signed"},
	} {
		p := policyOf(t, c.matchers, c.selector)
		status := options.policyStatus(&p, groups)
		got := status.Conditions[0]
		if status.SelectedGroups != c.groups || got.Reason != c.reason || !strings.Contains(got.Message, c.message) ||
			(got.Status == metav1.ConditionTrue) != (c.reason == "InEffect") {
			t.Errorf("%s to %s: %+v, want %d groups, %s and %q", c.matchers, c.selector, status, c.groups, c.reason, c.message)
		}
	}
	p := policyOf(t, "{gcp: {projects: [p]}}", "{}")
	if got := (Options{Clouds: map[kind.Name]Cloud{"gcp": {}}}).policyStatus(&p, groups).Conditions[0]; !strings.Contains(got.Message, "trusts nothing") {
		t.Errorf("on a plane that trusts no cloud: %+v", got)
	}
}

func TestReviewSelector(t *testing.T) {
	options := Options{Clouds: map[kind.Name]Cloud{"aws": {Trusted: true}, "gcp": {}, "azure": {Trusted: true, LooksUp: true}}}
	for selector, want := range map[string]string{
		"{aws: [{imageId: a}], azure: [{resourceGroup: g, name: m}], joinToken: {enable: true}}": "",
		"{}":                          "identitySelector admits nobody: add an entry, or set joinToken.enable",
		"gcp: [{zone: z}]":            "identitySelector.gcp[0] admits nobody: the plane's identity configuration trusts nothing in GCP",
		"aws: [{securityGroupId: s}]": "identitySelector.aws[0] admits nobody: securityGroupId is not signed, and the plane is not set up to ask the AWS API",
		"azure: [{subscriptionId: s, resourceGroup: g}]": "identitySelector.azure[0] admits the whole subscription: resourceGroup only qualifies name, securityGroup, virtualNetwork and subnet",
	} {
		if got := Summary(options.ReviewSelector(parse[externalworkload.IdentitySelector](t, selector))); got != want {
			t.Errorf("%s: %q, want %q", selector, got, want)
		}
	}
}

// BenchmarkCompileAndDecide is one host against 20 policies, of which the last admits it.
func BenchmarkCompileAndDecide(b *testing.B) {
	sources, host := policySources(), hostOf(b, "aws")
	for i := range 20 {
		p := policyOf(b, fmt.Sprintf("{aws: {accounts: ['0123456789%02d'], regions: [eu-west-1]}}", 20-i), "{matchLabels: {app: ledger}}")
		p.Name = fmt.Sprintf("p%02d", i)
		sources.Policies = append(sources.Policies, p)
	}
	for b.Loop() {
		if !Compile(sources, nil).Decide(host).Admitted {
			b.Fatal("refused")
		}
	}
}
