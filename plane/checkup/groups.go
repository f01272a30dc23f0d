package checkup

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/routes"
)

// rootNotice is time enough to rotate a root.
const rootNotice = 60 * 24 * time.Hour

func (c *checker) listGroups(ctx context.Context) {
	served := c.Namespaces
	if c.AllNamespaces {
		served = []string{""}
	}
	for _, namespace := range served {
		if namespace != "" {
			if found, err := kube.Find(ctx, c.cluster, client.ObjectKey{Name: namespace}, new(corev1.Namespace)); err == nil && !found {
				c.add(TopicGroups, namespace, Failed,
					"the namespace does not exist, and the plane cannot start without it; create it, or take it off the plane's namespaces")
				continue
			}
		}
		var list networkingv1.WorkloadGroupList
		if err := c.cluster.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			c.add(TopicGroups, namespace, Failed, "cannot list the WorkloadGroups: %v", err)
			continue
		}
		c.groups = append(c.groups, list.Items...)
		if len(list.Items) > 0 {
			continue
		}
		c.add(TopicGroups, namespace, Warning, "there is no WorkloadGroup for a host to join")
		if namespace != "" {
			future := new(networkingv1.WorkloadGroup)
			future.Namespace = namespace
			c.checkRoots(ctx, future)
		}
	}
}

func (c *checker) checkRoots(ctx context.Context, group *networkingv1.WorkloadGroup) {
	revision, err := c.source.Revision(ctx, group)
	var trust boot.Trust
	if err == nil {
		trust, err = c.source.Trust(ctx, group.Namespace, revision)
	}
	if err != nil {
		c.add(TopicRoots, group.Namespace, Failed, "%v", err)
		return
	}
	// Trust has parsed them.
	all, _ := roots.Parse(trust.Roots)
	end := slices.MaxFunc(all, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
	switch day := end.UTC().Format(time.DateOnly); {
	case time.Now().After(end):
		c.add(TopicRoots, group.Namespace, Failed, "the mesh roots expired on %s; give Istio a new one", day)
	case time.Until(end) < rootNotice:
		c.add(TopicRoots, group.Namespace, Warning, "the mesh roots expire on %s; give Istio a new one", day)
	default:
		c.add(TopicRoots, group.Namespace, OK, "the mesh roots last until %s", day)
	}
	if trust.Warning != "" {
		c.add(TopicRoots, group.Namespace, Warning, "%s", trust.Warning)
	}
}

func (c *checker) checkGroups(ctx context.Context) {
	for _, group := range c.groups {
		name := client.ObjectKeyFromObject(group).String()
		c.checkRoots(ctx, group)
		warnings, err := c.warningsOf(ctx, group)
		if err != nil {
			c.add(TopicGroups, name, Failed, "%v", err)
		} else if len(warnings) == 0 {
			c.add(TopicGroups, name, OK, "its hosts get what its pods would")
		}
		for _, warning := range warnings {
			c.add(TopicGroups, name, Warning, "%s", warning)
		}
	}
}

// warningsOf returns those that a new host of a group would get, and why none could serve.
func (c *checker) warningsOf(ctx context.Context, group *networkingv1.WorkloadGroup) ([]string, error) {
	template, err := c.source.Template(ctx, group)
	if err != nil {
		return nil, err
	}
	var services corev1.ServiceList
	var entries networkingv1.ServiceEntryList
	in := client.InNamespace(group.Namespace)
	if err := errors.Join(c.cluster.List(ctx, &services, in), c.cluster.List(ctx, &entries, in)); err != nil {
		return template.Warnings, err
	}
	var table routes.Table
	for i := range services.Items {
		table.Replace(nil, &services.Items[i])
	}
	for _, entry := range entries.Items {
		table.Replace(nil, entry)
	}
	newHost := &onboardingv1.HostState{Sidecar: &onboardingv1.SidecarState{Generation: template.Generation(""),
		Defaults: onboardingv1.CurrentDefaults, Injected: true, Hbone: true}}
	var record registration.WorkloadAutoRegistration
	record.Status.Entry, _ = template.EntryStatus(newHost, record.Status.Entry, false)
	found := table.To(routes.Entry{Namespace: group.Namespace, Spec: boot.Entry(group, &record), Cluster: template.Cluster, Network: template.ClusterNetwork})
	warnings := slices.Concat(template.Warnings, template.CaptureWarnings(found.Ports(), newHost.GetSidecar()), found.Warnings(template.Workload()))
	if record.Status.Entry.HBONE {
		c.add(TopicGroups, client.ObjectKeyFromObject(group).String(), OK,
			"ambient callers dial TCP port 15008 of its new hosts, which their firewalls must let in")
	}
	account := client.ObjectKey{Namespace: group.Namespace, Name: boot.ServiceAccount(group)}
	if found, err := kube.Find(ctx, c.cluster, account, new(corev1.ServiceAccount)); err != nil {
		return warnings, err
	} else if !found {
		return warnings, boot.MissingAccountError(account)
	}
	return warnings, nil
}
