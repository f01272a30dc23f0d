// Package fleet is the operator's view of the hosts, and what an operator can do to them.
//
// An administrator, who has rights in the plane's namespace, needs only the Kubernetes API
// for that, and not a running plane. A team reads its own namespace, and acts by HostRequests.
package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
)

// Fleet is the hosts that one plane has enrolled, as far as the caller may see them.
type Fleet struct {
	Cluster client.Client
	// Namespace is the plane's own, and Home that of the caller's context.
	Namespace, Home string
	// PlaneAddress is dialled in place of the advertised one, if it is set.
	PlaneAddress string
}

// Filter selects hosts. An empty field selects all.
type Filter struct {
	Namespace, Group, Name string
	State                  State
	Version, AgentVersion  string
	Labels                 labels.Selector
}

func (f Filter) selects(h Host) bool {
	return cmp.Or(f.Group, h.Group) == h.Group && cmp.Or(f.State, h.State) == h.State && cmp.Or(f.Version, h.SidecarVersion) == h.SidecarVersion &&
		cmp.Or(f.AgentVersion, h.AgentVersion) == h.AgentVersion && (f.Labels == nil || f.Labels.Matches(labels.Set(h.Labels)))
}

// Hosts lists the enrolled hosts, by namespace and name.
func (f Fleet) Hosts(ctx context.Context, filter Filter) ([]Host, error) {
	shown := hostRecords{registered: map[types.NamespacedName]*registration.WorkloadAutoRegistration{},
		absent: map[types.NamespacedName]*onboarding.AbsentHost{}}
	enrollments, err := f.enrollments(ctx, filter, shown)
	if apierrors.IsForbidden(err) && enrollments == nil {
		err = f.inVisible(ctx, filter.Namespace, func(namespace string) error { return shown.read(ctx, f.Cluster, namespace, filter.Name) })
		enrollments = shown.enrollments()
	}
	if err != nil {
		return nil, err
	}
	hosts := []Host{}
	for _, enrollment := range enrollments {
		key := enroll.HostKey(enrollment)
		if host := newHost(enrollment, shown.registered[key], shown.absent[key]); filter.selects(host) {
			hosts = append(hosts, host)
		}
	}
	slices.SortFunc(hosts, func(a, b Host) int { return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name)) })
	return hosts, nil
}

// enrollments reads those in the plane's namespace, and then their hosts' records. So a host that returns in between is not taken for absent.
func (f Fleet) enrollments(ctx context.Context, filter Filter, shown hostRecords) (enrollments []*onboarding.Enrollment, err error) {
	var list onboarding.EnrollmentList
	if err := f.Cluster.List(ctx, &list, client.InNamespace(f.Namespace)); err != nil {
		return nil, fmt.Errorf("cannot list the enrollments in namespace %s: %w", f.Namespace, err)
	}
	read := map[string]bool{}
	for i := range list.Items {
		spec := &list.Items[i].Spec
		if cmp.Or(filter.Namespace, spec.Namespace) != spec.Namespace || cmp.Or(filter.Name, spec.Host) != spec.Host {
			continue
		}
		enrollments = append(enrollments, &list.Items[i])
		if !read[spec.Namespace] {
			if err := shown.read(ctx, f.Cluster, spec.Namespace, filter.Name); err != nil {
				return enrollments, kube.Explain(err, spec.Namespace)
			}
			read[spec.Namespace] = true
		}
	}
	return enrollments, nil
}

// hostRecords are what the hosts' own namespaces hold.
type hostRecords struct {
	registered map[types.NamespacedName]*registration.WorkloadAutoRegistration
	absent     map[types.NamespacedName]*onboarding.AbsentHost
}

func (r hostRecords) read(ctx context.Context, cluster client.Reader, namespace, name string) error {
	options := []client.ListOption{client.InNamespace(namespace)}
	if name != "" {
		options = append(options, client.MatchingFields{"metadata.name": name})
	}
	var registered registration.WorkloadAutoRegistrationList
	if err := cluster.List(ctx, &registered, options...); err != nil {
		return fmt.Errorf("cannot list the hosts: %w", err)
	}
	for i := range registered.Items {
		r.registered[client.ObjectKeyFromObject(&registered.Items[i])] = &registered.Items[i]
	}
	// An older plane has no such kind, and a role from its time does not name it.
	var absent onboarding.AbsentHostList
	if err := cluster.List(ctx, &absent, options...); err != nil && !meta.IsNoMatchError(err) && !apierrors.IsForbidden(err) {
		return fmt.Errorf("cannot list the absent hosts: %w", err)
	}
	for i := range absent.Items {
		r.absent[client.ObjectKeyFromObject(&absent.Items[i])] = &absent.Items[i]
	}
	return nil
}

// enrollments returns what the records show of them.
func (r hostRecords) enrollments() (enrollments []*onboarding.Enrollment) {
	for _, record := range r.registered {
		if record.Labels[kube.GroupLabel] != "" {
			enrollments = append(enrollments, enrollmentOfRecord(record))
		}
	}
	for key, absent := range r.absent {
		if r.registered[key] == nil {
			enrollments = append(enrollments, enrollmentOfAbsent(absent))
		}
	}
	return enrollments
}

// inVisible calls list for a namespace, or with "" for all that the caller may see. Kubernetes
// does not say which those are, so a caller who may not list namespaces gets that of the context.
func (f Fleet) inVisible(ctx context.Context, namespace string, list func(namespace string) error) error {
	if err := list(namespace); namespace != "" || !apierrors.IsForbidden(err) {
		return kube.Explain(err, namespace)
	}
	var all corev1.NamespaceList
	if err := f.Cluster.List(ctx, &all); err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	allowed := false
	for _, each := range all.Items {
		err := list(each.Name)
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
		allowed = allowed || err == nil
	}
	if allowed {
		return nil
	}
	if err := list(f.Home); err != nil {
		return fmt.Errorf("cannot find out where your hosts are, so name their namespace with -n; in namespace %s: %w", f.Home, kube.Explain(err, f.Home))
	}
	return nil
}
