package registration

// Identity is the verified identity of a host.
// +kubebuilder:validation:ExactlyOneOf=aws;gcp;azure;jwt;joinToken
type Identity struct {
	AWS   *AWSIdentity   `json:"aws,omitempty"`
	GCP   *GCPIdentity   `json:"gcp,omitempty"`
	Azure *AzureIdentity `json:"azure,omitempty"`
	JWT   *JWTIdentity   `json:"jwt,omitempty"`
	// A host that enrolled with a join token. Not in Tetrate's format.
	JoinToken *JoinTokenIdentity `json:"joinToken,omitempty"`
}

// AWSIdentity is a host in AWS.
// +kubebuilder:validation:AtMostOneOf=ec2;ecs
type AWSIdentity struct {
	// The AWS partition, such as aws.
	// +kubebuilder:validation:MinLength=1
	Partition string `json:"partition"`
	// The account id.
	// +kubebuilder:validation:Pattern=`^[0-9]{12}$`
	Account string `json:"account"`
	// The host's region.
	// +kubebuilder:validation:MinLength=1
	Region string `json:"region"`
	// The host's availability zone.
	// +kubebuilder:validation:MinLength=1
	Zone string       `json:"zone"`
	EC2  *EC2Instance `json:"ec2,omitempty"`
	ECS  *ECSTask     `json:"ecs,omitempty"`
}

// EC2Instance is an EC2 instance.
// +kubebuilder:validation:XValidation:rule="has(self.instanceId) || has(self.instance_id)",message="instanceId is required"
type EC2Instance struct {
	// The instance's id.
	// +kubebuilder:validation:MinLength=1
	InstanceID string   `json:"instanceId,omitempty"`
	IAMRole    *IAMRole `json:"iamRole,omitempty"`

	// Another spelling of instanceId, which the plane never writes.
	// +kubebuilder:validation:MinLength=1
	SnakeInstanceID string `json:"instance_id,omitempty"`
	// Another spelling of iamRole.
	SnakeIAMRole *IAMRole `json:"iam_role,omitempty"`
}

// ECSTask is an ECS task.
type ECSTask struct {
	// The task's id.
	TaskID string `json:"taskId,omitempty"`
	// The name of the task's cluster.
	Cluster string   `json:"cluster,omitempty"`
	IAMRole *IAMRole `json:"iamRole,omitempty"`

	// Another spelling of taskId.
	SnakeTaskID string `json:"task_id,omitempty"`
	// Another spelling of iamRole.
	SnakeIAMRole *IAMRole `json:"iam_role,omitempty"`
}

// IAMRole is the role of an instance or task.
type IAMRole struct {
	// The role's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
}

// GCPIdentity is a host in Google Cloud.
type GCPIdentity struct {
	// The number of the instance's project.
	ProjectNumber string `json:"projectNumber,omitempty"`
	// The id of the instance's project.
	ProjectID string `json:"projectId,omitempty"`
	// The instance's region.
	Region string `json:"region,omitempty"`
	// The instance's zone.
	Zone string    `json:"zone,omitempty"`
	GCE  *Instance `json:"gce,omitempty"`

	// Another spelling of projectNumber.
	SnakeProjectNumber string `json:"project_number,omitempty"`
	// Another spelling of projectId.
	SnakeProjectID string `json:"project_id,omitempty"`
}

// AzureIdentity is a host in Azure.
type AzureIdentity struct {
	// The id of the VM's subscription.
	Subscription string `json:"subscription,omitempty"`
	// The VM's resource group.
	ResourceGroup string `json:"resourceGroup,omitempty"`
	// The VM's region. Not in Tetrate's format.
	Region  string    `json:"region,omitempty"`
	Compute *Instance `json:"compute,omitempty"`

	// Another spelling of resourceGroup.
	SnakeResourceGroup string `json:"resource_group,omitempty"`
}

// Instance is a virtual machine in Google Cloud or Azure.
type Instance struct {
	// The id that the cloud never reuses: Google's instance id, Azure's vmId.
	InstanceID string `json:"instanceId,omitempty"`
	// The machine's name. Not in Tetrate's format.
	Name string `json:"name,omitempty"`
	// The e-mail address of a Google instance's service account. Not in Tetrate's format.
	ServiceAccount string `json:"serviceAccount,omitempty"`

	// Another spelling of instanceId.
	SnakeInstanceID string `json:"instance_id,omitempty"`
}

// JWTIdentity is a host that an OIDC issuer vouches for.
type JWTIdentity struct {
	// The token's iss claim.
	// +kubebuilder:validation:Pattern=`^https://[^?#]+$`
	Issuer string `json:"issuer"`
	// The token's sub claim.
	// +kubebuilder:validation:Pattern=`^[\x00-\x7F]+$`
	Subject string `json:"subject"`
	// The attributes that the plane took from the token.
	Attributes map[string]string `json:"attributes,omitempty"`
}

// JoinTokenIdentity is a host that enrolled with a join token.
type JoinTokenIdentity struct {
	// The name of the JoinToken.
	// +kubebuilder:validation:MinLength=1
	Token string `json:"token"`
	// The fingerprint of the host's key, which tells a token's hosts apart.
	// +kubebuilder:validation:MinLength=1
	Key string `json:"key"`
}
