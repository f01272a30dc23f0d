package externalworkload

// IdentitySelector admits a host that matches all fields of any one entry,
// inside the accounts, projects and subscriptions that the plane trusts.
type IdentitySelector struct {
	// +kubebuilder:validation:MaxItems=1024
	AWS []AWSSelector `json:"aws,omitempty"`
	// +kubebuilder:validation:MaxItems=1024
	GCP []GCPSelector `json:"gcp,omitempty"`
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
	// The name or ARN of the role in the instance profile.
	IAMRole           Value `json:"iamRole,omitempty"`
	SecurityGroupName Value `json:"securityGroupName,omitempty"`
	SecurityGroupID   Value `json:"securityGroupId,omitempty"`
	ImageID           Value `json:"imageId,omitempty"`
	InstanceID        Value `json:"instanceId,omitempty"`
	Zone              Value `json:"zone,omitempty"`
	Region            Value `json:"region,omitempty"`
	Tag               *Pair `json:"tag,omitempty"`
}

// GCPSelector describes Compute Engine instances.
// +kubebuilder:validation:MinProperties=1
type GCPSelector struct {
	// The e-mail address of the instance's service account.
	ServiceAccount Value `json:"serviceAccount,omitempty"`
	Name           Value `json:"name,omitempty"`
	// A network tag.
	Tag       Value `json:"tag,omitempty"`
	ProjectID Value `json:"projectId,omitempty"`
	Zone      Value `json:"zone,omitempty"`
	Label     *Pair `json:"label,omitempty"`
}

// Pair is an AWS tag or a Google label.
type Pair struct {
	Key Value `json:"key"`
	// Without a value, the key only has to exist.
	Value *string `json:"value,omitempty"`
}

// AzureSelector describes Azure virtual machines. It ignores case.
// +kubebuilder:validation:XValidation:rule="has(self.subscriptionId) || has(self.securityGroup) || has(self.virtualNetwork) || has(self.subnet) || has(self.name)",message="set subscriptionId, securityGroup, virtualNetwork, subnet or name: resourceGroup alone selects nothing"
// +kubebuilder:validation:XValidation:rule="has(self.resourceGroup) || !(has(self.securityGroup) || has(self.virtualNetwork) || has(self.subnet) || has(self.name))",message="resourceGroup is required with securityGroup, virtualNetwork, subnet and name"
// +kubebuilder:validation:XValidation:rule="has(self.virtualNetwork) || !has(self.subnet)",message="virtualNetwork is required with subnet"
type AzureSelector struct {
	SubscriptionID Value `json:"subscriptionId,omitempty"`
	SecurityGroup  Value `json:"securityGroup,omitempty"`
	VirtualNetwork Value `json:"virtualNetwork,omitempty"`
	Subnet         Value `json:"subnet,omitempty"`
	Name           Value `json:"name,omitempty"`
	// The resource group of each thing that the entry names. It selects nothing
	// by itself.
	ResourceGroup Value `json:"resourceGroup,omitempty"`
}

// JoinToken says whether the group takes join tokens.
type JoinToken struct {
	Enable bool `json:"enable,omitempty"`
}
