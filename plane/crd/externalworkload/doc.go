// Package externalworkload holds Gloo's ExternalWorkload: a group, its policy,
// its probe and its Service in one object.
//
// +kubebuilder:object:generate=true
// +groupName=networking.gloo.solo.io
// +versionName=v2alpha1
package externalworkload

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of this package's kinds.
func GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: "networking.gloo.solo.io", Version: "v2alpha1"}
}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion(), &ExternalWorkload{}, &ExternalWorkloadList{})
	metav1.AddToGroupVersion(scheme, GroupVersion())
	return nil
}
