// Package onboarding holds the kinds that this project defines.
//
// +kubebuilder:object:generate=true
// +groupName=onboarding.mesh.internal
// +versionName=v1alpha1
package onboarding

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of this package's kinds.
func GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: "onboarding.mesh.internal", Version: "v1alpha1"}
}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion(), &JoinToken{}, &JoinTokenList{}, &Enrollment{}, &EnrollmentList{},
		&SidecarRollout{}, &SidecarRolloutList{}, &AgentRollout{}, &AgentRolloutList{}, &GroupState{}, &GroupStateList{},
		&HostRequest{}, &HostRequestList{}, &AbsentHost{}, &AbsentHostList{})
	metav1.AddToGroupVersion(scheme, GroupVersion())
	return nil
}
