// Package kube connects the plane to the Kubernetes API.
package kube

import (
	"errors"
	"fmt"
	"slices"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	networkingv1beta1 "istio.io/client-go/pkg/apis/networking/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
)

// NewScheme returns the kinds that the plane uses. Istio's three API versions
// share one schema, so its v1 Go types stand for the newest that the cluster serves.
func NewScheme(config *rest.Config) (*runtime.Scheme, error) {
	served, err := servedIstioVersion(config)
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(served,
		&networkingv1.WorkloadGroup{}, &networkingv1.WorkloadGroupList{},
		&networkingv1.WorkloadEntry{}, &networkingv1.WorkloadEntryList{},
		&networkingv1.ServiceEntry{}, &networkingv1.ServiceEntryList{})
	metav1.AddToGroupVersion(scheme, served)
	scheme.AddKnownTypes(networkingv1beta1.SchemeGroupVersion, &networkingv1beta1.ProxyConfig{}, &networkingv1beta1.ProxyConfigList{})
	metav1.AddToGroupVersion(scheme, networkingv1beta1.SchemeGroupVersion)
	builder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, registration.AddToScheme, onboarding.AddToScheme,
		policy.AddToScheme, externalworkload.AddToScheme)
	return scheme, builder.AddToScheme(scheme)
}

// NewClient returns a client with no cache.
func NewClient(config *rest.Config) (client.WithWatch, error) {
	scheme, err := NewScheme(config)
	if err != nil {
		return nil, err
	}
	return client.NewWithWatch(config, client.Options{Scheme: scheme})
}

func servedIstioVersion(config *rest.Config) (schema.GroupVersion, error) {
	server, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return schema.GroupVersion{}, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	for _, version := range []string{"v1", "v1beta1", "v1alpha3"} {
		candidate := schema.GroupVersion{Group: networkingv1.GroupName, Version: version}
		list, err := server.ServerResourcesForGroupVersion(candidate.String())
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return schema.GroupVersion{}, fmt.Errorf("cannot reach the Kubernetes API: %w", err)
		}
		serves := func(name string) bool {
			return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == name })
		}
		if serves("workloadgroups") && serves("workloadentries") {
			return candidate, nil
		}
	}
	return schema.GroupVersion{}, errors.New("the cluster does not serve WorkloadGroup and WorkloadEntry; install Istio first")
}
