package onboarding

import "mesh.internal/onboarding/plane/crd/registration"

// CloudFacts is what a proof or a cloud's API says of a host beyond its
// identity. Nothing in it rests on the host's word.
type CloudFacts struct {
	// Whether the cloud's API was asked. If not, only signed facts are here.
	LookedUp bool `json:"lookedUp,omitempty"`
	// The id of the boot disk, which changes when the host is re-imaged.
	BootDisk string `json:"bootDisk,omitempty"`
	// +kubebuilder:validation:MaxItems=1024
	Addresses []registration.Address `json:"addresses,omitempty"`
	// As region/zone.
	Locality string `json:"locality,omitempty"`

	AWS   *AWSFacts   `json:"aws,omitempty"`
	GCP   *GCPFacts   `json:"gcp,omitempty"`
	Azure *AzureFacts `json:"azure,omitempty"`
}

// AWSFacts describes an EC2 instance.
type AWSFacts struct {
	ImageID            string            `json:"imageId,omitempty"`
	RoleARN            string            `json:"roleArn,omitempty"`
	SecurityGroupIDs   []string          `json:"securityGroupIds,omitempty"`
	SecurityGroupNames []string          `json:"securityGroupNames,omitempty"`
	Tags               map[string]string `json:"tags,omitempty"`
}

// GCPFacts describes a Compute Engine instance.
type GCPFacts struct {
	// The network tags.
	Tags   []string          `json:"tags,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
}

// AzureFacts describes an Azure virtual machine.
type AzureFacts struct {
	ResourceID     string          `json:"resourceId,omitempty"`
	SecurityGroups []AzureResource `json:"securityGroups,omitempty"`
	Subnets        []AzureSubnet   `json:"subnets,omitempty"`
}

// AzureResource is a name, which is unique only within its resource group.
type AzureResource struct {
	ResourceGroup string `json:"resourceGroup"`
	Name          string `json:"name"`
}

// AzureSubnet is a subnet of a virtual network.
type AzureSubnet struct {
	VirtualNetwork AzureResource `json:"virtualNetwork"`
	Name           string        `json:"name"`
}
