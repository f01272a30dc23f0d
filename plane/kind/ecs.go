package kind

import (
	"strings"

	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube/naming"
)

// ECS is an ECS task.
type ECS struct{}

// Traits implements Kind.
func (ECS) Traits() Traits {
	return Traits{Name: "ecs", Noun: "ECS", Attested: true, Ephemeral: true, OwnAddressOnly: true, NoCapture: true}
}

// Has implements Kind.
func (ECS) Has(id registration.Identity) bool { return id.Task() != nil }

// InstanceKey implements Kind. It holds the cluster and the role, so that a false claim of either shares no enrollment and no look-up with the true task.
func (ECS) InstanceKey(id registration.Identity) string {
	task := id.Task()
	if task.TaskID == "" {
		return ""
	}
	return strings.Join([]string{"ecs", id.AWS.Partition, id.AWS.Account, id.AWS.Region, task.Cluster, task.TaskID, task.IAMRole.Name}, "/")
}

// HostName implements Kind.
func (ECS) HostName(group string, id registration.Identity) string {
	return naming.Join(group, "aws", id.AWS.Partition, id.AWS.Account, id.AWS.Zone, "ecs", id.Task().Cluster, id.Task().TaskID)
}

// Tenant implements Kind.
func (ECS) Tenant(id registration.Identity) string { return EC2{}.Tenant(id) }

// Match implements Kind.
func (ECS) Match(matcher policy.Matcher) (r Conditions, ok bool) {
	m := matcher.AWS
	if m == nil || m.ECS == nil {
		return nil, false
	}
	r.require("aws.accounts", awsAccount(), m.Accounts...)
	r.narrow("aws.partitions", awsPartition(), m.Partitions)
	r.narrow("aws.regions", awsRegion(), m.Regions)
	r.narrow("aws.zones", awsZone(), m.Zones)
	// Only the API shows that a proof is a task's at all.
	r = append(r, Condition{Field: "aws.ecs", Attribute: single("task id", FromAPI, func(h Host) string { return h.Identity.Task().TaskID }), anyValue: true})
	r.narrow("aws.ecs.clusters", single("cluster", FromAPI, func(h Host) string { return h.Identity.Task().Cluster }), m.ECS.Clusters)
	role := single("IAM role", FromAPI, func(h Host) string { return h.Identity.Task().IAMRole.Name })
	r.narrow("aws.ecs.iamRoleNames", role, m.ECS.IAMRoleNames)
	r.narrow("aws.ecs.iam_role_names", role, m.ECS.SnakeIAMRoleNames)
	return r, true
}

// Select implements Kind. A selector's aws entries describe instances.
func (ECS) Select(externalworkload.IdentitySelector) []Entry { return nil }
