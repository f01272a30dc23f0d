package policy

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionEffective is true when every part of a policy can admit a host.
const ConditionEffective = "Effective"

// OnboardingPolicy allows hosts to join groups of its own namespace. There are
// no deny rules.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Groups",type=integer,JSONPath=`.status.selectedGroups`
// +kubebuilder:printcolumn:name="Effective",type=string,JSONPath=`.status.conditions[?(@.type=="Effective")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Effective")].message`
type OnboardingPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec Spec `json:"spec"`
	// Whether the policy can admit any host. Not in Tetrate's format.
	Status Status `json:"status,omitempty,omitzero"`
}

// OnboardingPolicyList is a list of policies.
// +kubebuilder:object:root=true
type OnboardingPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []OnboardingPolicy `json:"items"`
}

// Spec is what a policy allows.
type Spec struct {
	// The rules. A host may join if any one rule admits it.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	Allow []Rule `json:"allow"`
}

// Rule lets any of its workloads join any of its groups.
// +kubebuilder:validation:XValidation:rule="has(self.onboardTo) != has(self.onboard_to)",message="onboardTo is required, in one spelling"
type Rule struct {
	// The hosts that the rule admits. Each item has exactly one of aws, gcp, azure and jwt, and all of its fields must match.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	Workloads []Matcher `json:"workloads"`
	// The groups that those hosts may join.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	OnboardTo []Target `json:"onboardTo,omitempty"`

	// Another spelling of onboardTo.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	SnakeOnboardTo []Target `json:"onboard_to,omitempty"`
}

// Target names groups.
// +kubebuilder:validation:XValidation:rule="has(self.workloadGroupSelector) != has(self.workload_group_selector)",message="workloadGroupSelector is required, in one spelling; {} selects every group"
type Target struct {
	// Matched against a WorkloadGroup's metadata.labels. {} selects every group.
	WorkloadGroupSelector *LabelSelector `json:"workloadGroupSelector,omitempty"`

	// Another spelling of workloadGroupSelector.
	SnakeWorkloadGroupSelector *LabelSelector `json:"workload_group_selector,omitempty"`
}

// LabelSelector is Kubernetes' label selector, with rules that the API server
// can check.
type LabelSelector struct {
	// Labels that the group must have.
	MatchLabels map[string]string `json:"matchLabels,omitempty"`
	// Conditions that the group's labels must all meet.
	// +kubebuilder:validation:MaxItems=16
	MatchExpressions []LabelRequirement `json:"matchExpressions,omitempty"`
}

// LabelRequirement is a condition on one label.
// +kubebuilder:validation:XValidation:rule="(has(self.values) && size(self.values) > 0) == (self.operator in ['In', 'NotIn'])",message="values is required with In and NotIn, and forbidden with Exists and DoesNotExist"
type LabelRequirement struct {
	// The label's key.
	// +kubebuilder:validation:MinLength=1
	Key string `json:"key"`
	// How the label is compared with the values.
	// +kubebuilder:validation:Enum=In;NotIn;Exists;DoesNotExist
	Operator metav1.LabelSelectorOperator `json:"operator"`
	// The values, for In and NotIn.
	Values []string `json:"values,omitempty"`
}

// Matcher describes hosts of one kind. All of its fields must hold, and a list
// holds when any of its items does.
// +kubebuilder:validation:ExactlyOneOf=aws;gcp;azure;jwt
type Matcher struct {
	AWS *AWSMatcher `json:"aws,omitempty"`
	// Matches hosts in Google Cloud. Not in Tetrate's format.
	GCP *GCPMatcher `json:"gcp,omitempty"`
	// Matches hosts in Azure, ignoring case. Not in Tetrate's format.
	Azure *AzureMatcher `json:"azure,omitempty"`
	JWT   *JWTMatcher   `json:"jwt,omitempty"`
}

// Names lists alternatives. An empty list allows anything.
// +kubebuilder:validation:items:MinLength=1
type Names []string

// AWSMatcher describes hosts in AWS.
// +kubebuilder:validation:AtMostOneOf=ec2;ecs
type AWSMatcher struct {
	// The allowed account ids: twelve digits each, in quotes.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:Pattern=`^[0-9]{12}$`
	Accounts []string `json:"accounts"`
	// The allowed partitions, such as aws. Empty allows any.
	Partitions Names `json:"partitions,omitempty"`
	// The allowed regions. Empty allows any.
	Regions Names `json:"regions,omitempty"`
	// The allowed availability zones. Empty allows any.
	Zones Names       `json:"zones,omitempty"`
	EC2   *EC2Matcher `json:"ec2,omitempty"`
	ECS   *ECSMatcher `json:"ecs,omitempty"`
}

// EC2Matcher describes EC2 instances.
type EC2Matcher struct {
	// The allowed names of the role in the instance profile. Empty allows any. Needs the cloud's API.
	IAMRoleNames Names `json:"iamRoleNames,omitempty"`

	// Another spelling of iamRoleNames.
	SnakeIAMRoleNames Names `json:"iam_role_names,omitempty"`
}

// ECSMatcher describes ECS tasks.
type ECSMatcher struct {
	// The allowed names of the task's cluster. Empty allows any. Needs the cloud's API.
	Clusters Names `json:"clusters,omitempty"`
	// The allowed names of the task role. Empty allows any. Needs the cloud's API.
	IAMRoleNames Names `json:"iamRoleNames,omitempty"`

	// Another spelling of iamRoleNames.
	SnakeIAMRoleNames Names `json:"iam_role_names,omitempty"`
}

// GCPMatcher describes hosts in Google Cloud.
type GCPMatcher struct {
	// The allowed project ids, or project numbers in quotes.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:MinLength=1
	Projects []string `json:"projects"`
	// The allowed regions. Empty allows any.
	Regions Names `json:"regions,omitempty"`
	// The allowed zones. Empty allows any.
	Zones Names       `json:"zones,omitempty"`
	GCE   *GCEMatcher `json:"gce,omitempty"`
}

// GCEMatcher describes Compute Engine instances.
type GCEMatcher struct {
	// The allowed e-mail addresses of the instance's service account. Empty allows any.
	ServiceAccounts Names `json:"serviceAccounts,omitempty"`
}

// AzureMatcher describes hosts in Azure. It ignores case.
type AzureMatcher struct {
	// The allowed subscription ids.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:Pattern=`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`
	Subscriptions []string `json:"subscriptions"`
	// The allowed resource groups. Empty allows any. Needs the cloud's API.
	ResourceGroups Names `json:"resourceGroups,omitempty"`
	// The allowed regions. Empty allows any. Needs the cloud's API.
	Regions Names           `json:"regions,omitempty"`
	Compute *ComputeMatcher `json:"compute,omitempty"`
}

// ComputeMatcher describes Azure virtual machines.
type ComputeMatcher struct {
	// The allowed names of the virtual machine. Empty allows any. Needs the cloud's API.
	Names Names `json:"names,omitempty"`
}

// JWTMatcher describes hosts that an OIDC issuer vouches for.
type JWTMatcher struct {
	// The token's iss claim. It must match exactly, including any trailing slash.
	// +kubebuilder:validation:Pattern=`^https://[^/?#\s]+[^?#\s]*$`
	Issuer string `json:"issuer"`
	// The allowed values of the token's sub claim. Empty allows any.
	// +kubebuilder:validation:items:Pattern=`^[\x00-\x7F]+$`
	Subjects []string `json:"subjects,omitempty"`
	// Attributes that the token must all have.
	Attributes []Attribute `json:"attributes,omitempty"`
}

// Attribute is an attribute that a token must have.
type Attribute struct {
	// The attribute's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
	// The allowed values. Empty allows any.
	Values Names `json:"values,omitempty"`
}

// Status is what the plane makes of a policy.
type Status struct {
	// The metadata.generation that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// How many groups the policy selects.
	// +optional
	SelectedGroups int32 `json:"selectedGroups"`
	// The condition Effective is true when every part of the policy can admit a host.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
