package registry

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/naming"
)

const addressIndex = "address"

func addressKey(network, address string) string {
	if parsed, err := netip.ParseAddr(address); err == nil {
		address = parsed.Unmap().String()
	}
	return network + "/" + address
}

func indexAddress(object client.Object) []string {
	entry, ok := object.(*networkingv1.WorkloadEntry)
	if !ok {
		return nil
	}
	return []string{addressKey(entry.Spec.GetNetwork(), entry.Spec.GetAddress())}
}

// chooseAddress returns the address for a host's entry, or why it has none.
func chooseAddress(report registration.Report, source netip.Addr) (string, *onboardingv1.Health) {
	wanted := report.Settings.ConnectedOver
	i := slices.IndexFunc(report.Host.Addresses, func(a registration.Address) bool { return a.Type == wanted })
	if i < 0 {
		return "", &onboardingv1.Health{Reason: "NoAddress", Message: fmt.Sprintf(
			"settings.connectedOver is %s, but the host has no such address; give it one with --address", wanted)}
	}
	text := report.Host.Addresses[i].IP
	// A loopback or link-local address would send callers to their own machine or its metadata service.
	if address, err := netip.ParseAddr(text); err != nil || !address.IsGlobalUnicast() && (!address.IsLoopback() || !source.IsLoopback()) {
		return "", &onboardingv1.Health{Reason: "NoAddress", Message: text + " cannot be reached from other machines; name another address with --address"}
	}
	return text, nil
}

func cloudConfirms(enrollment *onboarding.Enrollment, address string) bool {
	cloud := enrollment.Spec.Cloud
	return cloud != nil && slices.ContainsFunc(cloud.Addresses, func(a registration.Address) bool { return a.IP == address })
}

// takeAddress returns why a host may not have an address, after displacing a
// holder that is dead and is of its group or that the cloud contradicts.
func (r *Registry) takeAddress(ctx context.Context, h *hostView, address string) (*onboardingv1.Health, error) {
	key := addressKey(h.group.Spec.GetTemplate().GetNetwork(), address)
	var holders networkingv1.WorkloadEntryList
	if err := r.Cluster.List(ctx, &holders, client.MatchingFields{addressIndex: key}); err != nil {
		return nil, err
	}
	holding := h.entry.UID != "" && addressKey(h.entry.Spec.GetNetwork(), h.entry.Spec.GetAddress()) == key
	for _, holder := range holders.Items {
		name := client.ObjectKeyFromObject(holder)
		// Two that took the address in the same instant settle it by age.
		junior := cmp.Or(holder.CreationTimestamp.Compare(h.entry.CreationTimestamp.Time), cmp.Compare(name.String(), h.session.key.String())) > 0
		if name == h.session.key || holding && junior {
			continue
		}
		record := new(registration.WorkloadAutoRegistration)
		if _, err := kube.Find(ctx, r.Cluster, name, record); err != nil {
			return nil, err
		}
		status := record.Status
		dead := status.ActiveAgentConnection == nil && status.LastSeen != nil && time.Since(status.LastSeen.Time) >= r.LostAfter
		sameGroup := name.Namespace == h.group.Namespace && holder.Labels[kube.GroupLabel] == naming.LabelValue(h.group.Name)
		if !dead || !sameGroup && !cloudConfirms(h.enrollment, address) {
			return &onboardingv1.Health{Reason: "AddressInUse", Message: fmt.Sprintf(
				"WorkloadEntry %s already has address %s on this network; remove that host or entry, or give this one another address or network", name, address)}, nil
		}
		if err := r.remove(ctx, record); err != nil {
			return nil, err
		}
		r.Log.Info("removed a dead host whose address is reused", "host", name, "address", address, "by", h.session.key)
		r.Events.Eventf(h.group, nil, corev1.EventTypeNormal, "AddressReused", "Remove", "%s took address %s from %s, which is gone", h.session.key.Name, address, name)
	}
	return nil, nil //nolint:nilnil // No objection.
}
