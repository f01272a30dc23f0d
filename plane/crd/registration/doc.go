// Package registration holds Tetrate's WorkloadAutoRegistration: a host's
// presence in a group.
//
// +kubebuilder:object:generate=true
// +groupName=runtime.onboarding.tetrate.io
// +versionName=v1alpha1
package registration

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of this package's kinds.
func GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: "runtime.onboarding.tetrate.io", Version: "v1alpha1"}
}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion(), &WorkloadAutoRegistration{}, &WorkloadAutoRegistrationList{})
	metav1.AddToGroupVersion(scheme, GroupVersion())
	return nil
}
