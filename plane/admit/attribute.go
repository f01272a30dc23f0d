package admit

import (
	"cmp"
	"fmt"
	"slices"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// kind is a kind of identity, as messages name it.
type kind string

const (
	kindAWS     kind = "AWS"
	kindECS     kind = "ECS"
	kindGCP     kind = "GCP"
	kindAzure   kind = "Azure"
	kindJWT     kind = "JWT"
	kindToken   kind = "join token"
	kindUnknown kind = "unidentified"
)

func kindOf(id registration.Identity) kind {
	switch {
	case id.AWS != nil && id.AWS.ECS != nil:
		return kindECS
	case id.AWS != nil:
		return kindAWS
	case id.GCP != nil:
		return kindGCP
	case id.Azure != nil:
		return kindAzure
	case id.JWT != nil:
		return kindJWT
	case id.JoinToken != nil:
		return kindToken
	}
	return kindUnknown
}

// tenantOf names the account, project or subscription of a cloud host.
func tenantOf(id registration.Identity) string {
	switch {
	case id.AWS != nil:
		return "AWS account " + id.AWS.Account
	case id.GCP != nil:
		return "GCP project " + cmp.Or(id.GCP.ProjectID, id.GCP.SnakeProjectID)
	default:
		return "Azure subscription " + id.Azure.Subscription
	}
}

// origin is where an attribute is learnt, which decides what its absence means.
type origin int

const (
	// fromIdentity is always known: absent means that the host has none.
	fromIdentity origin = iota
	// fromProof is signed, but kept beside the identity.
	fromProof
	// fromAPI is known only once the cloud's API has been asked.
	fromAPI
)

// An attribute is something that a rule can ask of a host. read is called only
// for hosts of the attribute's kind.
type attribute struct {
	noun       string
	origin     origin
	ignoreCase bool
	read       func(Host) []string
}

// present drops the values that are not set.
func present(values ...string) []string {
	return slices.DeleteFunc(values, func(value string) bool { return value == "" })
}

// valueOf tells an empty value from a missing key.
func valueOf(pairs map[string]string, key string) []string {
	if value, ok := pairs[key]; ok {
		return []string{value}
	}
	return nil
}

func orZero[T any](pointer *T) T {
	if pointer == nil {
		var zero T
		return zero
	}
	return *pointer
}

func (h Host) aws() onboarding.AWSFacts     { return orZero(orZero(h.Cloud).AWS) }
func (h Host) gcp() onboarding.GCPFacts     { return orZero(orZero(h.Cloud).GCP) }
func (h Host) azure() onboarding.AzureFacts { return orZero(orZero(h.Cloud).Azure) }

func (h Host) roleName() string {
	instance := orZero(h.Identity.AWS.EC2)
	return orZero(cmp.Or(instance.IAMRole, instance.SnakeIAMRole)).Name
}

func (h Host) projectID() string {
	return cmp.Or(h.Identity.GCP.ProjectID, h.Identity.GCP.SnakeProjectID)
}

func (h Host) resourceGroup() string {
	return cmp.Or(h.Identity.Azure.ResourceGroup, h.Identity.Azure.SnakeResourceGroup)
}

// single is an attribute of which a host has at most one value.
func single(noun string, from origin, read func(Host) string) attribute {
	return attribute{noun: noun, origin: from, read: func(h Host) []string { return present(read(h)) }}
}

// several is an attribute that the cloud's API lists.
func several(noun string, read func(Host) []string) attribute {
	return attribute{noun: noun, origin: fromAPI, read: read}
}

func (a attribute) caseless() attribute {
	a.ignoreCase = true
	return a
}

func awsAccount() attribute {
	return single("account", fromIdentity, func(h Host) string { return h.Identity.AWS.Account })
}

func awsPartition() attribute {
	return single("partition", fromIdentity, func(h Host) string { return h.Identity.AWS.Partition })
}

func awsRegion() attribute {
	return single("region", fromIdentity, func(h Host) string { return h.Identity.AWS.Region })
}

func awsZone() attribute {
	return single("zone", fromIdentity, func(h Host) string { return h.Identity.AWS.Zone })
}

func awsInstance() attribute {
	return single("instance id", fromIdentity, func(h Host) string {
		instance := orZero(h.Identity.AWS.EC2)
		return cmp.Or(instance.InstanceID, instance.SnakeInstanceID)
	})
}

func awsImage() attribute {
	return single("image", fromProof, func(h Host) string { return h.aws().ImageID })
}

func awsRoleName() attribute { return single("IAM role", fromAPI, Host.roleName) }

func awsRoleARN() attribute {
	return single("IAM role ARN", fromAPI, func(h Host) string { return h.aws().RoleARN })
}

func awsSecurityGroupID() attribute {
	return several("security group id", func(h Host) []string { return h.aws().SecurityGroupIDs })
}

func awsSecurityGroupName() attribute {
	return several("security group name", func(h Host) []string { return h.aws().SecurityGroupNames })
}

func awsTag(key string) attribute {
	return several(fmt.Sprintf("tag %q", key), func(h Host) []string { return valueOf(h.aws().Tags, key) })
}

func gcpProjectID() attribute { return single("project", fromIdentity, Host.projectID) }

func gcpProjectIDOrNumber() attribute {
	return attribute{noun: "project", read: func(h Host) []string {
		return present(h.projectID(), cmp.Or(h.Identity.GCP.ProjectNumber, h.Identity.GCP.SnakeProjectNumber))
	}}
}

func gcpRegion() attribute {
	return single("region", fromIdentity, func(h Host) string { return h.Identity.GCP.Region })
}

func gcpZone() attribute {
	return single("zone", fromIdentity, func(h Host) string { return h.Identity.GCP.Zone })
}

func gcpName() attribute {
	return single("name", fromIdentity, func(h Host) string { return orZero(h.Identity.GCP.GCE).Name })
}

func gcpServiceAccount() attribute {
	return single("service account", fromIdentity, func(h Host) string { return orZero(h.Identity.GCP.GCE).ServiceAccount })
}

func gcpTag() attribute {
	return several("network tag", func(h Host) []string { return h.gcp().Tags })
}

func gcpLabel(key string) attribute {
	return several(fmt.Sprintf("label %q", key), func(h Host) []string { return valueOf(h.gcp().Labels, key) })
}

func azureSubscription() attribute {
	return single("subscription", fromIdentity, func(h Host) string { return h.Identity.Azure.Subscription }).caseless()
}

func azureResourceGroup() attribute {
	return single("resource group", fromAPI, Host.resourceGroup).caseless()
}

func azureRegion() attribute {
	return single("region", fromAPI, func(h Host) string { return h.Identity.Azure.Region }).caseless()
}

func azureName() attribute {
	return single("name", fromAPI, func(h Host) string { return orZero(h.Identity.Azure.Compute).Name }).caseless()
}

// A name is unique only within its resource group, so the network's are
// compared as GROUP/NAME. Azure allows no slash in either.

func azureSecurityGroup() attribute {
	return several("security group", func(h Host) (paths []string) {
		for _, group := range h.azure().SecurityGroups {
			paths = append(paths, group.ResourceGroup+"/"+group.Name)
		}
		return paths
	}).caseless()
}

func azureNetwork() attribute {
	return several("virtual network", func(h Host) (paths []string) {
		for _, subnet := range h.azure().Subnets {
			paths = append(paths, subnet.VirtualNetwork.ResourceGroup+"/"+subnet.VirtualNetwork.Name)
		}
		return paths
	}).caseless()
}

func azureSubnet() attribute {
	return several("subnet", func(h Host) (paths []string) {
		for _, subnet := range h.azure().Subnets {
			paths = append(paths, subnet.VirtualNetwork.ResourceGroup+"/"+subnet.VirtualNetwork.Name+"/"+subnet.Name)
		}
		return paths
	}).caseless()
}

func jwtIssuer() attribute {
	return single("issuer", fromIdentity, func(h Host) string { return h.Identity.JWT.Issuer })
}

func jwtSubject() attribute {
	return single("subject", fromIdentity, func(h Host) string { return h.Identity.JWT.Subject })
}

func jwtAttribute(name string) attribute {
	return attribute{
		noun: fmt.Sprintf("attribute %q", name),
		read: func(h Host) []string { return valueOf(h.Identity.JWT.Attributes, name) },
	}
}
