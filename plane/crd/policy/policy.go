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

	Spec   Spec   `json:"spec"`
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
	// Any one rule is enough.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	Allow []Rule `json:"allow"`
}

// Rule lets any of its workloads join any of its groups.
// +kubebuilder:validation:XValidation:rule="has(self.onboardTo) != has(self.onboard_to)",message="onboardTo is required, in one spelling"
type Rule struct {
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	Workloads []Matcher `json:"workloads"`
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
	MatchLabels map[string]string `json:"matchLabels,omitempty"`
	// +kubebuilder:validation:MaxItems=16
	MatchExpressions []LabelRequirement `json:"matchExpressions,omitempty"`
}

// LabelRequirement is a condition on one label.
// +kubebuilder:validation:XValidation:rule="(has(self.values) && size(self.values) > 0) == (self.operator in ['In', 'NotIn'])",message="values is required with In and NotIn, and forbidden with Exists and DoesNotExist"
type LabelRequirement struct {
	// +kubebuilder:validation:MinLength=1
	Key string `json:"key"`
	// +kubebuilder:validation:Enum=In;NotIn;Exists;DoesNotExist
	Operator metav1.LabelSelectorOperator `json:"operator"`
	Values   []string                     `json:"values,omitempty"`
}

// Matcher describes hosts of one kind. All of its fields must hold, and a list
// holds when any of its items does.
// +kubebuilder:validation:ExactlyOneOf=aws;gcp;azure;jwt
type Matcher struct {
	AWS   *AWSMatcher   `json:"aws,omitempty"`
	GCP   *GCPMatcher   `json:"gcp,omitempty"`
	Azure *AzureMatcher `json:"azure,omitempty"`
	JWT   *JWTMatcher   `json:"jwt,omitempty"`
}

// Names lists alternatives. An empty list allows anything.
// +kubebuilder:validation:items:MinLength=1
type Names []string

// AWSMatcher describes hosts in AWS.
// +kubebuilder:validation:AtMostOneOf=ec2;ecs
type AWSMatcher struct {
	// Twelve digits each, in quotes.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:Pattern=`^[0-9]{12}$`
	Accounts   []string    `json:"accounts"`
	Partitions Names       `json:"partitions,omitempty"`
	Regions    Names       `json:"regions,omitempty"`
	Zones      Names       `json:"zones,omitempty"`
	EC2        *EC2Matcher `json:"ec2,omitempty"`
	ECS        *ECSMatcher `json:"ecs,omitempty"`
}

// EC2Matcher describes EC2 instances.
type EC2Matcher struct {
	IAMRoleNames Names `json:"iamRoleNames,omitempty"`

	// Another spelling of iamRoleNames.
	SnakeIAMRoleNames Names `json:"iam_role_names,omitempty"`
}

// ECSMatcher describes ECS tasks.
type ECSMatcher struct {
	Clusters     Names `json:"clusters,omitempty"`
	IAMRoleNames Names `json:"iamRoleNames,omitempty"`

	// Another spelling of iamRoleNames.
	SnakeIAMRoleNames Names `json:"iam_role_names,omitempty"`
}

// GCPMatcher describes hosts in Google Cloud.
type GCPMatcher struct {
	// Project ids, or project numbers in quotes.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:MinLength=1
	Projects []string    `json:"projects"`
	Regions  Names       `json:"regions,omitempty"`
	Zones    Names       `json:"zones,omitempty"`
	GCE      *GCEMatcher `json:"gce,omitempty"`
}

// GCEMatcher describes Compute Engine instances.
type GCEMatcher struct {
	// E-mail addresses of service accounts.
	ServiceAccounts Names `json:"serviceAccounts,omitempty"`
}

// AzureMatcher describes hosts in Azure. It ignores case.
type AzureMatcher struct {
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:Pattern=`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`
	Subscriptions  []string        `json:"subscriptions"`
	ResourceGroups Names           `json:"resourceGroups,omitempty"`
	Regions        Names           `json:"regions,omitempty"`
	Compute        *ComputeMatcher `json:"compute,omitempty"`
}

// ComputeMatcher describes Azure virtual machines.
type ComputeMatcher struct {
	Names Names `json:"names,omitempty"`
}

// JWTMatcher describes hosts that an OIDC issuer vouches for.
type JWTMatcher struct {
	// Compared exactly, down to a trailing slash.
	// +kubebuilder:validation:Pattern=`^https://[^/?#\s]+[^?#\s]*$`
	Issuer string `json:"issuer"`
	// +kubebuilder:validation:items:Pattern=`^[\x00-\x7F]+$`
	Subjects []string `json:"subjects,omitempty"`
	// The token must satisfy every one.
	Attributes []Attribute `json:"attributes,omitempty"`
}

// Attribute is an attribute that a token must have.
type Attribute struct {
	// +kubebuilder:validation:MinLength=1
	Name   string `json:"name"`
	Values Names  `json:"values,omitempty"`
}

// Status is what the plane makes of a policy.
type Status struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// How many groups the policy selects.
	// +optional
	SelectedGroups int32 `json:"selectedGroups"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
