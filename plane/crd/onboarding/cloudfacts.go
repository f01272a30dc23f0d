package onboarding

import "mesh.internal/onboarding/plane/crd/registration"

// CloudFacts is what a proof or a cloud's API says of a host beyond its
// identity. Nothing in it rests on the host's word.
type CloudFacts struct {
	// Whether the cloud's API was asked. If not, only signed facts are here.
	LookedUp bool `json:"lookedUp,omitempty"`
	// The id of the boot disk, which changes when the host is re-imaged.
	BootDisk string `json:"bootDisk,omitempty"`
	// The host's addresses, as its cloud lists them.
	// +kubebuilder:validation:MaxItems=1024
	Addresses []registration.Address `json:"addresses,omitempty"`
	// The host's region/zone.
	Locality string `json:"locality,omitempty"`

	AWS   *AWSFacts   `json:"aws,omitempty"`
	GCP   *GCPFacts   `json:"gcp,omitempty"`
	Azure *AzureFacts `json:"azure,omitempty"`
}

// AWSFacts describes an EC2 instance.
type AWSFacts struct {
	// The id of the instance's AMI.
	ImageID string `json:"imageId,omitempty"`
	// The ARN of the role in the instance profile.
	RoleARN string `json:"roleArn,omitempty"`
	// The ids of the instance's security groups.
	SecurityGroupIDs []string `json:"securityGroupIds,omitempty"`
	// The names of the instance's security groups.
	SecurityGroupNames []string `json:"securityGroupNames,omitempty"`
	// The instance's tags.
	Tags map[string]string `json:"tags,omitempty"`
}

// GCPFacts describes a Compute Engine instance.
type GCPFacts struct {
	// The network tags.
	Tags []string `json:"tags,omitempty"`
	// The instance's labels.
	Labels map[string]string `json:"labels,omitempty"`
}

// AzureFacts describes an Azure virtual machine.
type AzureFacts struct {
	// The VM's resource id.
	ResourceID string `json:"resourceId,omitempty"`
	// The VM's network security groups.
	SecurityGroups []AzureResource `json:"securityGroups,omitempty"`
	// The VM's subnets.
	Subnets []AzureSubnet `json:"subnets,omitempty"`
}

// AzureResource is a name, which is unique only within its resource group.
type AzureResource struct {
	// The resource's group.
	ResourceGroup string `json:"resourceGroup"`
	// The resource's name.
	Name string `json:"name"`
}

// AzureSubnet is a subnet of a virtual network.
type AzureSubnet struct {
	// The subnet's virtual network.
	VirtualNetwork AzureResource `json:"virtualNetwork"`
	// The subnet's name.
	Name string `json:"name"`
}
