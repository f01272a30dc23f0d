package admit

import (
	"fmt"
	"strings"

	"mesh.internal/onboarding/plane/crd/externalworkload"
)

// selectorRules compiles an identity selector. An entry that asks nothing of a
// host is left out: it would admit every host of its cloud.
func selectorRules(source string, selector externalworkload.IdentitySelector) []rule {
	var rules []rule
	add := func(list string, index int, r rule) {
		if len(r.conditions) > 0 {
			r.source, r.path, r.trustedOnly = source, fmt.Sprintf("identitySelector.%s[%d]", list, index), true
			rules = append(rules, r)
		}
	}
	for i, entry := range selector.AWS {
		add("aws", i, compileAWS(entry))
	}
	for i, entry := range selector.GCP {
		add("gcp", i, compileGCP(entry))
	}
	for i, entry := range selector.Azure {
		add("azure", i, compileAzure(entry))
	}
	if selector.JoinToken.Enable {
		rules = append(rules, rule{source: source, path: "identitySelector.joinToken", kind: kindToken})
	}
	return rules
}

func compileAWS(entry externalworkload.AWSSelector) rule {
	r := rule{kind: kindAWS}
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

func compileGCP(entry externalworkload.GCPSelector) rule {
	r := rule{kind: kindGCP}
	r.equal("projectId", gcpProjectID(), entry.ProjectID)
	r.equal("zone", gcpZone(), entry.Zone)
	r.equal("name", gcpName(), entry.Name)
	r.equal("serviceAccount", gcpServiceAccount(), entry.ServiceAccount)
	r.equal("tag", gcpTag(), entry.Tag)
	r.pair("label", gcpLabel, entry.Label)
	return r
}

// compileAzure needs no check of the fields' dependencies: a name without its
// resource group or network makes a condition that no host meets.
func compileAzure(entry externalworkload.AzureSelector) rule {
	r := rule{kind: kindAzure}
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

// equal adds a condition if the field is set.
func (r *rule) equal(field string, a attribute, want externalworkload.Value) {
	if want != "" {
		r.require(field, a, string(want))
	}
}

// pair adds a condition on a tag or label if the field is set.
func (r *rule) pair(field string, keyed func(key string) attribute, want *externalworkload.Pair) {
	if want != nil {
		r.conditions = append(r.conditions, condition{
			field: field, attribute: keyed(string(want.Key)),
			want: []string{orZero(want.Value)}, anyValue: want.Value == nil,
		})
	}
}
