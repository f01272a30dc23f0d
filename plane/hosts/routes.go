package hosts

import (
	"context"
	"slices"

	networking "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/routes"
)

// route returns the application's ports at which the mesh reaches a registration's entry, and what is amiss with them.
// For one of several workloads it also returns the host's ports that lead to those.
func (d *decider) route(record *registration.WorkloadAutoRegistration) (ports []uint32, forwards []*onboardingv1.Forward, warnings []string) {
	template := d.Settings.Template
	if template == nil {
		return nil, nil, nil
	}
	spec, own := boot.Entry(d.Group, record), d.Group.Spec.GetTemplate().GetPorts()
	onHost := spec.GetPorts()
	spec.Ports = own
	found := d.Settings.Routes(routedEntry(record, spec, d.Entry, template))
	if d.Enrollment.Spec.Workload != "" {
		forwards, warnings = found.Forwards(own, onHost)
	}
	ports = found.Ports()
	return ports, forwards, slices.Concat(warnings, template.CaptureWarnings(ports, d.Link.State.GetSidecar()), found.Warnings(template.Workload()))
}

// routedEntry includes the labels that other tools have put on the stored entry, which may be nil, since Services select by those too.
func routedEntry(record *registration.WorkloadAutoRegistration, spec *networking.WorkloadEntry, stored *networkingv1.WorkloadEntry, template *boot.Template) routes.Entry {
	labels := map[string]string{kube.GroupLabel: record.Labels[kube.GroupLabel]}
	if stored != nil {
		for key, value := range stored.Labels {
			_, wasOurs := stored.Spec.GetLabels()[key]
			if _, isOurs := spec.GetLabels()[key]; !wasOurs && !isOurs {
				labels[key] = value
			}
		}
	}
	return routes.Entry{
		Namespace: record.Namespace, Labels: labels, Spec: spec, HasDNSName: record.Status.Entry.DNSName != "",
		Cluster: template.Cluster, Network: template.ClusterNetwork,
	}
}

// followRoutes keeps the table of routes, and revisits only the hosts that a change concerns.
func (h *Hosts) followRoutes() handler.EventHandler {
	change := func(ctx context.Context, namespace string, before, after client.Object) {
		for _, selector := range h.routes.Replace(before, after) {
			<-h.started
			// A host that has no entry yet is revisited when it gets one, but a withheld one may need this change to get it.
			h.Revisit(ctx, client.InNamespace(namespace), client.MatchingFields{withheldIndex: "true"})
			var entries networkingv1.WorkloadEntryList
			// The cache fails only while the plane stops.
			_ = h.Cluster.List(ctx, &entries, client.InNamespace(namespace), client.MatchingLabels(selector), client.UnsafeDisableDeepCopy)
			for _, entry := range entries.Items {
				if key := client.ObjectKeyFromObject(entry); h.session(key) != nil {
					h.enqueue(key, priorityRevisit)
				}
			}
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, _ queue) {
			if e.IsInInitialList {
				// No host is reconciled before the first list is in.
				h.routes.Replace(nil, e.Object)
				return
			}
			change(ctx, e.Object.GetNamespace(), nil, e.Object)
		},
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, _ queue) {
			change(ctx, e.ObjectNew.GetNamespace(), e.ObjectOld, e.ObjectNew)
		},
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, _ queue) {
			change(ctx, e.Object.GetNamespace(), e.Object, nil)
		},
	}
}
