package kind

import (
	"cmp"
	"fmt"
	"strings"

	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube/naming"
)

// EC2 is an EC2 instance.
type EC2 struct{}

// Traits implements Kind.
func (EC2) Traits() Traits {
	return Traits{Name: "aws", Noun: "AWS", Attested: true, Selectable: true}
}

// Has implements Kind.
func (EC2) Has(id registration.Identity) bool { return id.AWS != nil && id.AWS.ECS == nil }

// InstanceKey implements Kind.
func (EC2) InstanceKey(id registration.Identity) string {
	if id.AWS.EC2 == nil {
		return ""
	}
	return strings.Join([]string{"aws", id.AWS.Partition, id.AWS.Account, id.AWS.Region, id.AWS.EC2.InstanceID}, "/")
}

// HostName implements Kind.
func (EC2) HostName(group string, id registration.Identity) string {
	return naming.Join(group, "aws", id.AWS.Partition, id.AWS.Account, id.AWS.Zone, "ec2", id.AWS.EC2.InstanceID)
}

// Tenant implements Kind.
func (EC2) Tenant(id registration.Identity) string {
	return "AWS account " + id.AWS.Account
}

// Match implements Kind.
func (EC2) Match(matcher policy.Matcher) (r Conditions, ok bool) {
	if matcher.AWS == nil || matcher.AWS.ECS != nil {
		return nil, false
	}
	m, instance := matcher.AWS, orZero(matcher.AWS.EC2)
	r.require("aws.accounts", awsAccount(), m.Accounts...)
	r.narrow("aws.partitions", awsPartition(), m.Partitions)
	r.narrow("aws.regions", awsRegion(), m.Regions)
	r.narrow("aws.zones", awsZone(), m.Zones)
	r.narrow("aws.ec2.iamRoleNames", awsRoleName(), instance.IAMRoleNames)
	r.narrow("aws.ec2.iam_role_names", awsRoleName(), instance.SnakeIAMRoleNames)
	return r, true
}

// Select implements Kind.
func (EC2) Select(selector externalworkload.IdentitySelector) []Entry {
	return entries("aws", selector.AWS, compileAWS)
}

func compileAWS(entry externalworkload.AWSSelector) Conditions {
	var r Conditions
	r.equal("instanceId", awsInstance(), entry.InstanceID)
	r.equal("region", awsRegion(), entry.Region)
	r.equal("zone", awsZone(), entry.Zone)
	r.equal("imageId", awsImage(), entry.ImageID)
	if strings.HasPrefix(string(entry.IAMRole), "arn:") {
		r.equal("iamRole", awsRoleARN(), entry.IAMRole)
	} else {
		r.equal("iamRole", awsRoleName(), entry.IAMRole)
	}
	r.equal("securityGroupId", awsSecurityGroupID(), entry.SecurityGroupID)
	r.equal("securityGroupName", awsSecurityGroupName(), entry.SecurityGroupName)
	r.pair("tag", awsTag, entry.Tag)
	return r
}

func (h Host) aws() onboarding.AWSFacts { return orZero(orZero(h.Cloud).AWS) }

func (h Host) roleName() string {
	instance := orZero(h.Identity.AWS.EC2)
	return orZero(cmp.Or(instance.IAMRole, instance.SnakeIAMRole)).Name
}

func awsAccount() Attribute {
	return single("account", FromIdentity, func(h Host) string { return h.Identity.AWS.Account })
}

func awsPartition() Attribute {
	return single("partition", FromIdentity, func(h Host) string { return h.Identity.AWS.Partition })
}

func awsRegion() Attribute {
	return single("region", FromIdentity, func(h Host) string { return h.Identity.AWS.Region })
}

func awsZone() Attribute {
	return single("zone", FromIdentity, func(h Host) string { return h.Identity.AWS.Zone })
}

func awsInstance() Attribute {
	return single("instance id", FromIdentity, func(h Host) string {
		instance := orZero(h.Identity.AWS.EC2)
		return cmp.Or(instance.InstanceID, instance.SnakeInstanceID)
	})
}

func awsImage() Attribute {
	return single("image", FromProof, func(h Host) string { return h.aws().ImageID })
}

func awsRoleName() Attribute { return single("IAM role", FromAPI, Host.roleName) }

func awsRoleARN() Attribute {
	return single("IAM role ARN", FromAPI, func(h Host) string { return h.aws().RoleARN })
}

func awsSecurityGroupID() Attribute {
	return several("security group id", func(h Host) []string { return h.aws().SecurityGroupIDs })
}

func awsSecurityGroupName() Attribute {
	return several("security group name", func(h Host) []string { return h.aws().SecurityGroupNames })
}

func awsTag(key string) Attribute {
	return several(fmt.Sprintf("tag %q", key), func(h Host) []string { return valueOf(h.aws().Tags, key) })
}
