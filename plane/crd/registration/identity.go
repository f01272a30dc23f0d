package registration

// Identity is the verified identity of a host.
// +kubebuilder:validation:ExactlyOneOf=aws;gcp;azure;jwt;joinToken
type Identity struct {
	AWS       *AWSIdentity       `json:"aws,omitempty"`
	GCP       *GCPIdentity       `json:"gcp,omitempty"`
	Azure     *AzureIdentity     `json:"azure,omitempty"`
	JWT       *JWTIdentity       `json:"jwt,omitempty"`
	JoinToken *JoinTokenIdentity `json:"joinToken,omitempty"`
}

// AWSIdentity is a host in AWS.
// +kubebuilder:validation:AtMostOneOf=ec2;ecs
type AWSIdentity struct {
	// +kubebuilder:validation:MinLength=1
	Partition string `json:"partition"`
	// +kubebuilder:validation:Pattern=`^[0-9]{12}$`
	Account string `json:"account"`
	// +kubebuilder:validation:MinLength=1
	Region string `json:"region"`
	// +kubebuilder:validation:MinLength=1
	Zone string       `json:"zone"`
	EC2  *EC2Instance `json:"ec2,omitempty"`
	ECS  *ECSTask     `json:"ecs,omitempty"`
}

// EC2Instance is an EC2 instance.
// +kubebuilder:validation:XValidation:rule="has(self.instanceId) || has(self.instance_id)",message="instanceId is required"
type EC2Instance struct {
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
	TaskID  string   `json:"taskId,omitempty"`
	Cluster string   `json:"cluster,omitempty"`
	IAMRole *IAMRole `json:"iamRole,omitempty"`

	// Another spelling of taskId.
	SnakeTaskID string `json:"task_id,omitempty"`
	// Another spelling of iamRole.
	SnakeIAMRole *IAMRole `json:"iam_role,omitempty"`
}

// IAMRole is the role of an instance or task.
type IAMRole struct {
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
}

// GCPIdentity is a host in Google Cloud.
type GCPIdentity struct {
	ProjectNumber string    `json:"projectNumber,omitempty"`
	ProjectID     string    `json:"projectId,omitempty"`
	Region        string    `json:"region,omitempty"`
	Zone          string    `json:"zone,omitempty"`
	GCE           *Instance `json:"gce,omitempty"`

	// Another spelling of projectNumber.
	SnakeProjectNumber string `json:"project_number,omitempty"`
	// Another spelling of projectId.
	SnakeProjectID string `json:"project_id,omitempty"`
}

// AzureIdentity is a host in Azure.
type AzureIdentity struct {
	Subscription  string    `json:"subscription,omitempty"`
	ResourceGroup string    `json:"resourceGroup,omitempty"`
	Region        string    `json:"region,omitempty"`
	Compute       *Instance `json:"compute,omitempty"`

	// Another spelling of resourceGroup.
	SnakeResourceGroup string `json:"resource_group,omitempty"`
}

// Instance is a virtual machine in Google Cloud or Azure.
type Instance struct {
	// The id that the cloud never reuses: Google's instance id, Azure's vmId.
	InstanceID string `json:"instanceId,omitempty"`
	Name       string `json:"name,omitempty"`
	// The e-mail address of a Google instance's service account.
	ServiceAccount string `json:"serviceAccount,omitempty"`

	// Another spelling of instanceId.
	SnakeInstanceID string `json:"instance_id,omitempty"`
}

// JWTIdentity is a host that an OIDC issuer vouches for.
type JWTIdentity struct {
	// +kubebuilder:validation:Pattern=`^https://[^?#]+$`
	Issuer string `json:"issuer"`
	// +kubebuilder:validation:Pattern=`^[\x00-\x7F]+$`
	Subject    string            `json:"subject"`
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
