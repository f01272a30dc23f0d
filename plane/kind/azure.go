package kind

import (
	"cmp"
	"strings"

	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube/naming"
)

// Azure is an Azure VM.
type Azure struct{}

// Traits implements Kind.
func (Azure) Traits() Traits {
	return Traits{Name: "azure", Noun: "Azure", Attested: true, Selectable: true}
}

// Has implements Kind.
func (Azure) Has(id registration.Identity) bool { return id.Azure != nil }

// InstanceKey implements Kind.
func (Azure) InstanceKey(id registration.Identity) string {
	if id.Azure.Compute == nil {
		return ""
	}
	return strings.ToLower("azure/" + id.Azure.Subscription + "/" + id.Azure.Compute.InstanceID)
}

// HostName implements Kind.
func (Azure) HostName(group string, id registration.Identity) string {
	return naming.Join(group, "azure", id.Azure.Subscription, "compute", id.Azure.Compute.InstanceID)
}

// Tenant implements Kind.
func (Azure) Tenant(id registration.Identity) string {
	return "Azure subscription " + id.Azure.Subscription
}

// Match implements Kind.
func (Azure) Match(matcher policy.Matcher) (r Conditions, ok bool) {
	if matcher.Azure == nil {
		return nil, false
	}
	m := matcher.Azure
	r.require("azure.subscriptions", azureSubscription(), m.Subscriptions...)
	r.narrow("azure.resourceGroups", azureResourceGroup(), m.ResourceGroups)
	r.narrow("azure.regions", azureRegion(), m.Regions)
	r.narrow("azure.compute.names", azureName(), orZero(m.Compute).Names)
	return r, true
}

// Select implements Kind.
func (Azure) Select(selector externalworkload.IdentitySelector) []Entry {
	return entries("azure", selector.Azure, compileAzure)
}

// compileAzure needs no check of the fields' dependencies: a name without its
// resource group or network makes a condition that no host meets.
func compileAzure(entry externalworkload.AzureSelector) Conditions {
	var r Conditions
	group := string(entry.ResourceGroup)
	r.equal("subscriptionId", azureSubscription(), entry.SubscriptionID)
	if entry.Name != "" {
		r.require("name", azureName(), string(entry.Name))
		r.require("resourceGroup", azureResourceGroup(), group)
	}
	if entry.SecurityGroup != "" {
		r.require("securityGroup", azureSecurityGroup(), group+"/"+string(entry.SecurityGroup))
	}
	network := group + "/" + string(entry.VirtualNetwork)
	if entry.VirtualNetwork != "" {
		r.require("virtualNetwork", azureNetwork(), network)
	}
	if entry.Subnet != "" {
		r.require("subnet", azureSubnet(), network+"/"+string(entry.Subnet))
	}
	return r
}

func (h Host) azure() onboarding.AzureFacts { return orZero(orZero(h.Cloud).Azure) }

func (h Host) resourceGroup() string {
	return cmp.Or(h.Identity.Azure.ResourceGroup, h.Identity.Azure.SnakeResourceGroup)
}

func azureSubscription() Attribute {
	return single("subscription", FromIdentity, func(h Host) string { return h.Identity.Azure.Subscription }).caseless()
}

func azureResourceGroup() Attribute {
	return single("resource group", FromAPI, Host.resourceGroup).caseless()
}

func azureRegion() Attribute {
	return single("region", FromAPI, func(h Host) string { return h.Identity.Azure.Region }).caseless()
}

func azureName() Attribute {
	return single("name", FromAPI, func(h Host) string { return orZero(h.Identity.Azure.Compute).Name }).caseless()
}

// A name is unique only within its resource group, so the network's are
// compared as GROUP/NAME. Azure allows no slash in either.

func azureSecurityGroup() Attribute {
	return several("security group", func(h Host) (paths []string) {
		for _, group := range h.azure().SecurityGroups {
			paths = append(paths, group.ResourceGroup+"/"+group.Name)
		}
		return paths
	}).caseless()
}

func azureNetwork() Attribute {
	return several("virtual network", func(h Host) (paths []string) {
		for _, subnet := range h.azure().Subnets {
			paths = append(paths, subnet.VirtualNetwork.ResourceGroup+"/"+subnet.VirtualNetwork.Name)
		}
		return paths
	}).caseless()
}

func azureSubnet() Attribute {
	return several("subnet", func(h Host) (paths []string) {
		for _, subnet := range h.azure().Subnets {
			paths = append(paths, subnet.VirtualNetwork.ResourceGroup+"/"+subnet.VirtualNetwork.Name+"/"+subnet.Name)
		}
		return paths
	}).caseless()
}
