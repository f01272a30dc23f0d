package onboarding

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// JoinToken lets a number of hosts enroll in one group of its namespace. It
// holds only the hash of the secret.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Group",type=string,JSONPath=`.spec.group`
// +kubebuilder:printcolumn:name="Used",type=integer,JSONPath=`.status.used`
// +kubebuilder:printcolumn:name="Uses",type=integer,JSONPath=`.spec.uses`
// +kubebuilder:printcolumn:name="Expires",type=string,JSONPath=`.spec.expiresAt`
// +kubebuilder:printcolumn:name="Revoked",type=boolean,JSONPath=`.spec.revoked`
// +kubebuilder:printcolumn:name="Secret",type=string,priority=1,JSONPath=`.spec.secretName`
// +kubebuilder:printcolumn:name="Problem",type=string,priority=1,JSONPath=`.status.problem`
type JoinToken struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   JoinTokenSpec   `json:"spec"`
	Status JoinTokenStatus `json:"status,omitempty,omitzero"`
}

// JoinTokenList is a list of join tokens.
// +kubebuilder:object:root=true
type JoinTokenList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []JoinToken `json:"items"`
}

// JoinTokenSpec is what a token allows.
// +kubebuilder:validation:XValidation:rule="has(self.secretName) || has(self.secretHash)",message="set secretName, and the plane will put the token in a Secret of that name"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.secretName) || !has(oldSelf.secretHash) || has(self.secretHash) && self.secretHash == oldSelf.secretHash && self.group == oldSelf.group && has(self.secretName) && self.secretName == oldSelf.secretName",message="the token has been issued, so its group, secretName and secretHash must stay; apply the change, and do not replace the object, or declare a token of another name"
type JoinTokenSpec struct {
	// The name of the WorkloadGroup.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Group string `json:"group"`
	// The name of a Secret that the plane makes in this namespace, with the keys "token" and "user-data".
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	SecretName string `json:"secretName,omitempty"`
	// SHA-256 of the secret, in hex. With secretName, the plane fills this in.
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	SecretHash string `json:"secretHash,omitempty"`
	// When the token stops enrolling hosts.
	ExpiresAt metav1.Time `json:"expiresAt"`
	// How many hosts may enroll.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	Uses int32 `json:"uses,omitempty"`
	// The CIDRs from which a host may connect to enroll. Empty means anywhere.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=49
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self)",message="must be a CIDR such as 10.0.0.0/8"
	AllowedRanges []string `json:"allowedRanges,omitempty"`
	// Delete each host's enrollment soon after the host goes, which suits an autoscaling group.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// SHA-256 fingerprints of the roots by which the token has a host verify the plane.
	Roots []string `json:"roots,omitempty"`
	// A revoked token enrolls nobody. Hosts that it has enrolled stay.
	Revoked bool `json:"revoked,omitempty"`
}

// JoinTokenStatus counts a token's uses.
type JoinTokenStatus struct {
	// How many hosts have enrolled with the token.
	Used int32 `json:"used,omitempty"`
	// The keys of the latest uses, so that a join that was cut short can be repeated.
	RecentKeys []string `json:"recentKeys,omitempty"`
	// Why the plane has not made the Secret that secretName asks for.
	Problem string `json:"problem,omitempty"`
}
