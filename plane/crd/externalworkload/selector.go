package externalworkload

// IdentitySelector admits a host that matches all fields of any one entry,
// inside the accounts, projects and subscriptions that the plane trusts.
type IdentitySelector struct {
	// Up to 1,024 selectors of EC2 instances.
	// +kubebuilder:validation:MaxItems=1024
	AWS []AWSSelector `json:"aws,omitempty"`
	// Up to 1,024 selectors of Compute Engine instances.
	// +kubebuilder:validation:MaxItems=1024
	GCP []GCPSelector `json:"gcp,omitempty"`
	// Up to 1,024 selectors of Azure virtual machines. They ignore case.
	// +kubebuilder:validation:MaxItems=1024
	Azure     []AzureSelector `json:"azure,omitempty"`
	JoinToken JoinToken       `json:"joinToken,omitempty,omitzero"`
}

// Value is the value of a selector's field. It cannot be empty, so that an
// unfilled template does not widen its entry.
// +kubebuilder:validation:MinLength=1
type Value string

// AWSSelector describes EC2 instances.
// +kubebuilder:validation:MinProperties=1
type AWSSelector struct {
	// The name or ARN of the role in the instance profile. Needs the cloud's API.
	IAMRole Value `json:"iamRole,omitempty"`
	// The name of any of the instance's security groups. A name is unique only within a VPC. Needs the cloud's API.
	SecurityGroupName Value `json:"securityGroupName,omitempty"`
	// The id of any of the instance's security groups. Needs the cloud's API.
	SecurityGroupID Value `json:"securityGroupId,omitempty"`
	// The id of the instance's AMI.
	ImageID Value `json:"imageId,omitempty"`
	// The instance's id.
	InstanceID Value `json:"instanceId,omitempty"`
	// The instance's availability zone.
	Zone Value `json:"zone,omitempty"`
	// The instance's region.
	Region Value `json:"region,omitempty"`
	// A tag of the instance. Needs the cloud's API.
	Tag *Pair `json:"tag,omitempty"`
}

// GCPSelector describes Compute Engine instances.
// +kubebuilder:validation:MinProperties=1
type GCPSelector struct {
	// The e-mail address of the instance's service account.
	ServiceAccount Value `json:"serviceAccount,omitempty"`
	// The instance's name.
	Name Value `json:"name,omitempty"`
	// A network tag of the instance. Needs the cloud's API.
	Tag Value `json:"tag,omitempty"`
	// The id of the instance's project.
	ProjectID Value `json:"projectId,omitempty"`
	// The instance's zone.
	Zone Value `json:"zone,omitempty"`
	// A label of the instance. Needs the cloud's API.
	Label *Pair `json:"label,omitempty"`
}

// Pair is an AWS tag or a Google label.
type Pair struct {
	// The key of the tag or label.
	Key Value `json:"key"`
	// Its value. Without one, the key only has to exist.
	Value *string `json:"value,omitempty"`
}

// AzureSelector describes Azure virtual machines. It ignores case.
// +kubebuilder:validation:XValidation:rule="has(self.subscriptionId) || has(self.securityGroup) || has(self.virtualNetwork) || has(self.subnet) || has(self.name)",message="set subscriptionId, securityGroup, virtualNetwork, subnet or name: resourceGroup alone selects nothing"
// +kubebuilder:validation:XValidation:rule="has(self.resourceGroup) || !(has(self.securityGroup) || has(self.virtualNetwork) || has(self.subnet) || has(self.name))",message="resourceGroup is required with securityGroup, virtualNetwork, subnet and name"
// +kubebuilder:validation:XValidation:rule="has(self.virtualNetwork) || !has(self.subnet)",message="virtualNetwork is required with subnet"
type AzureSelector struct {
	// The id of the VM's subscription.
	SubscriptionID Value `json:"subscriptionId,omitempty"`
	// The name of a network security group of the VM, within resourceGroup. Needs the cloud's API.
	SecurityGroup Value `json:"securityGroup,omitempty"`
	// The name of a virtual network of the VM, within resourceGroup. Needs the cloud's API.
	VirtualNetwork Value `json:"virtualNetwork,omitempty"`
	// The name of a subnet of the VM, within virtualNetwork. Needs the cloud's API.
	Subnet Value `json:"subnet,omitempty"`
	// The VM's name, within resourceGroup. Needs the cloud's API.
	Name Value `json:"name,omitempty"`
	// The resource group of each thing that the entry names. For a network that is the network's own, which may not be the VM's. It selects
	// nothing by itself.
	ResourceGroup Value `json:"resourceGroup,omitempty"`
}

// JoinToken says whether the group takes join tokens.
type JoinToken struct {
	// Admits hosts that have a join token for the group. It is off by default. Turning it off also removes the hosts that joined that way.
	Enable bool `json:"enable,omitempty"`
}
