// Package check works out a group's admission rules from manifests, with no
// cluster. It reads them as kubectl apply would, and refuses what the API
// server would refuse.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"mesh.internal/onboarding/plane/admit"
	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
	controller "mesh.internal/onboarding/plane/externalworkload"
)

// Query names a group, and says how the manifests would be applied.
type Query struct {
	Group types.NamespacedName
	// Namespace is that of objects that name none. If it is empty, they are in
	// the group's when the group is one of them, and otherwise in "default".
	Namespace string
	// ClusterName is the plane's key in connectedClusters. If it is empty, any
	// cluster listed may be the plane's.
	ClusterName string
}

// Rules returns the rules that the files give a group, and notes on what had to
// be assumed. Every account, project and subscription counts as trusted, since
// that is a setting of the plane.
func Rules(ctx context.Context, files []File, query Query) (rules admit.Rules, notes []string, err error) {
	all, err := load(ctx, files)
	if err != nil {
		return admit.Rules{}, nil, err
	}
	namespace := cmp.Or(query.Namespace, metav1.NamespaceDefault)
	sources, err := all.in(namespace).sources(query)
	if err != nil && query.Namespace == "" {
		namespace = query.Group.Namespace
		sources, err = all.in(namespace).sources(query)
	}
	if err != nil {
		return admit.Rules{}, nil, err
	}
	for _, p := range all.policies {
		if p.Namespace == "" && namespace != query.Group.Namespace {
			notes = append(notes, fmt.Sprintf("OnboardingPolicy %s names no namespace, so it is taken to be in %s, where it does not cover the group",
				p.Name, namespace))
		}
	}
	if sources.External != nil {
		notes = append(notes, "an ExternalWorkload's selectors apply only in the accounts, projects and subscriptions that the plane trusts, which is not checked here")
	}
	return admit.Compile(sources, func(registration.Identity) bool { return true }), notes, nil
}

// manifests are the objects that bear on admission, in the order of the files.
type manifests struct {
	groups, namespaces []*metav1.ObjectMeta
	policies           []*policy.OnboardingPolicy
	workloads          []*externalworkload.ExternalWorkload

	policySchema, workloadSchema *validator
}

func load(ctx context.Context, files []File) (*manifests, error) {
	var m manifests
	var policyErr, workloadErr error
	m.policySchema, policyErr = newValidator(policy.GroupVersion().Group, "onboardingpolicies")
	m.workloadSchema, workloadErr = newValidator(externalworkload.GroupVersion().Group, "externalworkloads")
	if err := errors.Join(policyErr, workloadErr); err != nil {
		return nil, fmt.Errorf("cannot load the resource definitions: %w", err)
	}
	for _, file := range files {
		documents, err := file.documents()
		if err != nil {
			return nil, err
		}
		for _, d := range documents {
			objects, err := d.objects()
			if err != nil {
				return nil, err
			}
			for _, object := range objects {
				if err := m.add(ctx, object); err != nil {
					return nil, fmt.Errorf("cannot read %s (%s %q): %w", object.where, object.GetKind(), object.GetName(), err)
				}
			}
		}
	}
	return &m, nil
}

// add skips an object of any other kind.
func (m *manifests) add(ctx context.Context, d document) error {
	// A write to an object does not set its status.
	delete(d.Object, "status")
	switch d.GroupVersionKind().GroupKind() {
	case schema.GroupKind{Kind: "Namespace"}:
		meta, err := metadata(d)
		m.namespaces = append(m.namespaces, meta)
		return err
	case schema.GroupKind{Group: networkingv1.GroupName, Kind: "WorkloadGroup"}:
		meta, err := metadata(d)
		m.groups = append(m.groups, meta)
		return err
	case schema.GroupKind{Group: policy.GroupVersion().Group, Kind: "OnboardingPolicy"}:
		var p policy.OnboardingPolicy
		m.policies = append(m.policies, &p)
		if err := decodeObject(ctx, d, policy.GroupVersion(), m.policySchema, &p); err != nil {
			return err
		}
		return admit.CheckSelectors(p.Spec)
	case schema.GroupKind{Group: externalworkload.GroupVersion().Group, Kind: "ExternalWorkload"}:
		var workload externalworkload.ExternalWorkload
		m.workloads = append(m.workloads, &workload)
		return decodeObject(ctx, d, externalworkload.GroupVersion(), m.workloadSchema, &workload)
	}
	return nil
}

func decodeObject(ctx context.Context, d document, served schema.GroupVersion, v *validator, into metav1.Object) error {
	if d.GetAPIVersion() != served.String() {
		return fmt.Errorf("apiVersion must be %s", served)
	}
	if _, err := metadata(d); err != nil {
		return err
	}
	return v.decode(ctx, d.Object, into)
}

func metadata(d document) (*metav1.ObjectMeta, error) {
	path := field.NewPath("metadata")
	meta, found, unknown, err := objectmeta.GetObjectMetaWithOptions(d.Object, objectmeta.ObjectMetaOptions{ReturnUnknownFieldPaths: true})
	switch {
	case err != nil:
		return nil, fmt.Errorf("metadata: %w; put a name or label that looks like a number or a boolean in quotes", err)
	case !found:
		return nil, errors.New("metadata.name is required")
	case len(unknown) > 0:
		return nil, fmt.Errorf("unknown field %q", unknown[0])
	}
	return meta, validation.ValidateObjectMeta(meta, meta.Namespace != "", validation.NameIsDNSSubdomain, path).ToAggregate()
}

// cluster is what a cluster would hold once the manifests were applied.
type cluster struct {
	groups, namespaces map[types.NamespacedName]*metav1.ObjectMeta
	policies           map[types.NamespacedName]*policy.OnboardingPolicy
	workloads          map[types.NamespacedName]*externalworkload.ExternalWorkload
}

// in applies the manifests with a default namespace.
func (m *manifests) in(namespace string) cluster {
	return cluster{
		groups:     apply(m.groups, namespace),
		namespaces: apply(m.namespaces, ""),
		policies:   apply(m.policies, namespace),
		workloads:  apply(m.workloads, namespace),
	}
}

// apply lets a later object replace an earlier one of the same name.
func apply[T interface {
	metav1.Object
	DeepCopy() T
}](objects []T, namespace string) map[types.NamespacedName]T {
	applied := map[types.NamespacedName]T{}
	for _, object := range objects {
		object = object.DeepCopy()
		object.SetNamespace(cmp.Or(object.GetNamespace(), namespace))
		applied[types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}] = object
	}
	return applied
}

func (c cluster) sources(query Query) (admit.Sources, error) {
	var sources admit.Sources
	var err error
	if sources.Group, err = c.group(query); err != nil {
		return sources, err
	}
	if source, made := externalworkload.SourceOf(sources.Group); made {
		sources.External = c.workloads[source]
	}
	if namespace, ok := c.namespaces[types.NamespacedName{Name: query.Group.Namespace}]; ok {
		sources.Namespace = namespace
	}
	for _, p := range c.policies {
		sources.Policies = append(sources.Policies, *p)
	}
	return sources, nil
}

// group prefers a WorkloadGroup, as the plane takes none over.
func (c cluster) group(query Query) (metav1.Object, error) {
	if group, ok := c.groups[query.Group]; ok {
		return group, nil
	}
	byName := func(a, b types.NamespacedName) int { return strings.Compare(a.String(), b.String()) }
	known := slices.Collect(maps.Keys(c.groups))
	for _, key := range slices.SortedFunc(maps.Keys(c.workloads), byName) {
		workload := c.workloads[key]
		for name, namespace := range workload.Spec.ConnectedClusters {
			if query.ClusterName != "" && name != query.ClusterName {
				continue
			}
			yields := types.NamespacedName{Namespace: string(namespace), Name: key.Name}
			if yields == query.Group {
				return controller.GroupFor(workload, yields.Namespace), nil
			}
			known = append(known, yields)
		}
	}
	slices.SortFunc(known, byName)
	hint := "add its WorkloadGroup, whose labels policies select, or an ExternalWorkload whose connectedClusters puts it there"
	if len(known) > 0 {
		hint += fmt.Sprintf("; they define %v", known[:min(len(known), 10)])
	}
	return nil, fmt.Errorf("the files do not define the group %s; %s", query.Group, hint)
}
