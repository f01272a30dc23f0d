// Package policy holds Tetrate's OnboardingPolicy: which identities may join
// which groups of a namespace.
//
// +kubebuilder:object:generate=true
// +groupName=authorization.onboarding.tetrate.io
// +versionName=v1alpha1
package policy

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of this package's kinds.
func GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: "authorization.onboarding.tetrate.io", Version: "v1alpha1"}
}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion(), &OnboardingPolicy{}, &OnboardingPolicyList{})
	metav1.AddToGroupVersion(scheme, GroupVersion())
	return nil
}
