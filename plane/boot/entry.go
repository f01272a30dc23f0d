package boot

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube/naming"
)

const (
	tunnelLabel   = "networking.istio.io/tunnel"
	localityLabel = "istio-locality"

	// With these a group lets its hosts choose a weight, and a DNS name for their address.
	maxWeightAnnotation = "onboarding.mesh.internal/max-host-weight"
	dnsDomainAnnotation = "onboarding.mesh.internal/host-dns-domain"
)

// Entry returns the WorkloadEntry of a host of a group.
func Entry(group *networkingv1.WorkloadGroup, record *registration.WorkloadAutoRegistration) *networking.WorkloadEntry {
	template, report, own := group.Spec.GetTemplate(), record.Spec.Registration, record.Status.Entry
	entry := &networking.WorkloadEntry{
		Address:        record.Status.Address,
		Ports:          maps.Clone(template.GetPorts()),
		Labels:         LabelsOf(group, report.ClaimedLabels(), record.Status.Enrollment.ClusterLabels),
		Network:        cmp.Or(template.GetNetwork(), own.Network),
		Locality:       cmp.Or(template.GetLocality(), report.Host.Locality),
		Weight:         cmp.Or(uint32(max(own.Weight, 0)), template.GetWeight(), 1),
		ServiceAccount: cmp.Or(record.Status.Sidecar.ServiceAccount, ServiceAccount(group)),
	}
	if entry.GetAddress() != "" {
		entry.Address = cmp.Or(own.DNSName, entry.GetAddress())
	}
	for name, port := range record.Status.HostPorts {
		if entry.GetPorts()[name] != 0 {
			entry.Ports[name] = uint32(max(port, 0))
		}
	}
	if record.Status.Enrollment.Workload != "" {
		delete(entry.Labels, tunnelLabel)
	}
	if own.HBONE {
		entry.Labels[tunnelLabel] = cmp.Or(entry.GetLabels()[tunnelLabel], "http")
	}
	if own.Injected {
		entry.Locality = Locality(group, report.Host.Locality)
		entry.Labels[workloadNameLabel] = cmp.Or(entry.GetLabels()[workloadNameLabel], naming.LabelValue(group.Name))
	}
	return entry
}

// EntryAnnotations returns those of the group's workloads, which istiod's own registration copies too.
func EntryAnnotations(group *networkingv1.WorkloadGroup, record *registration.WorkloadAutoRegistration) map[string]string {
	if !record.Status.Entry.Injected {
		return nil
	}
	notes := maps.Clone(group.Spec.GetMetadata().GetAnnotations())
	maps.DeleteFunc(notes, func(name, _ string) bool {
		// With any of these, istiod would take the entry for its own and delete it.
		istiods := name == "istio.io/autoRegistrationGroup" || name == "istio.io/workloadController" ||
			name == "istio.io/connectedAt" || name == "istio.io/disconnectedAt"
		return istiods || len(validation.IsQualifiedName(strings.ToLower(name))) > 0
	})
	return notes
}

// Locality returns a host's region/zone/subzone, given its own. As for a pod, the label wins.
func Locality(group *networkingv1.WorkloadGroup, own string) string {
	labels := groupLabels(group)
	label := cmp.Or(labels["topology.istio.io/locality"], labels[localityLabel])
	return cmp.Or(strings.ReplaceAll(label, ".", "/"), group.Spec.GetTemplate().GetLocality(), own)
}

// localityValue writes a locality as the label has it. Istio reads dots as slashes unless there is a slash.
func localityValue(locality string) string {
	if strings.Contains(locality, ".") {
		return locality + strings.Repeat("/", max(0, 1-strings.Count(locality, "/")))
	}
	return strings.ReplaceAll(locality, "/", ".")
}

// EntryStatus decides what a host's entry takes from its state, and says what the host cannot have.
// workload says that it is one of its machine's several workloads.
func (t *Template) EntryStatus(state *onboardingv1.HostState, last registration.EntryStatus, workload bool) (status registration.EntryStatus, warnings []string) {
	running, notes := state.GetSidecar(), annotations(t.group)
	status.Injected = running.GetInjected()
	if status.Injected {
		status.Network = t.config.Environment()[networkVariable]
	} else {
		status.Network = t.group.Spec.GetTemplate().GetNetwork()
	}
	status.HBONE = running.GetHbone() && t.config.AcceptsHBONE() && !workload
	if workload && t.ambient {
		warnings = append(warnings, "a host has one port 15008, so its several workloads take no HBONE, and ambient callers cannot tell them apart; call them from sidecars, or give the workload a host of its own")
	}
	// The group's word counts first, and a host cannot take its own back: that would let it shed a cordon.
	if asked := t.config.GetSidecar().GetDefaults(); asked != 0 {
		status.OnlyWhileHealthy = t.ambient && asked > onboardingv1.FirstDefaults
	} else {
		status.OnlyWhileHealthy = t.ambient && (last.OnlyWhileHealthy || running.GetDefaults() > onboardingv1.FirstDefaults)
	}
	if t.ambient && !status.OnlyWhileHealthy && running.GetGeneration() != "" {
		warnings = append(warnings, fmt.Sprintf("ambient callers send the host plaintext, and go on calling it when it is withdrawn; "+
			`open TCP port 15008 to the mesh, upgrade the agent, and annotate the WorkloadGroup with %s: "2"`, onboardingv1.DefaultsAnnotation))
	}
	if weight := state.GetWeight(); weight > weightLimit(notes) {
		warnings = append(warnings, fmt.Sprintf("entry.weight %d is refused, since the group's annotation %s is %.40q; set that to %[1]d or more",
			weight, maxWeightAnnotation, notes[maxWeightAnnotation]))
	} else {
		status.Weight = int32(weight) //nolint:gosec // It is at most MaxWeight.
	}
	if name := state.GetDnsName(); name != "" {
		// An IP address must pass the checks of one.
		_, notIP := netip.ParseAddr(name)
		if domain := dnsDomain(notes); notIP != nil && domain != "" && strings.HasSuffix(name, "."+domain) {
			status.DNSName = name
		} else {
			warnings = append(warnings, fmt.Sprintf("entry.dnsName %s is refused, since the group's annotation %s is %.80q; set that to a parent domain of the name",
				name, dnsDomainAnnotation, notes[dnsDomainAnnotation]))
		}
	}
	return status, warnings
}

// HostPorts returns those of a workload's host ports that stand in for one of its group's ports, and names the others.
func HostPorts(group *networkingv1.WorkloadGroup, claimed map[string]uint32) (accepted map[string]int32, warnings []string) {
	own := group.Spec.GetTemplate().GetPorts()
	for _, name := range slices.Sorted(maps.Keys(claimed)) {
		if own[name] == 0 {
			warnings = append(warnings, fmt.Sprintf("host port %s=%d is not used, since the group has no port of that name; its template.ports are %.200s",
				name, claimed[name], fmt.Sprint(slices.Sorted(maps.Keys(own)))))
			continue
		}
		if accepted == nil {
			accepted = map[string]int32{}
		}
		accepted[name] = int32(claimed[name]) //nolint:gosec // The link has bounded it.
	}
	return accepted, warnings
}

// weightLimit is 0 unless a group allows its hosts a weight.
func weightLimit(notes map[string]string) uint32 {
	limit, _ := strconv.ParseUint(strings.TrimSpace(notes[maxWeightAnnotation]), 10, 32)
	return uint32(min(limit, onboardingv1.MaxWeight))
}

// dnsDomain is empty unless a group allows its hosts a name.
func dnsDomain(notes map[string]string) string {
	if domain := strings.ToLower(strings.Trim(notes[dnsDomainAnnotation], ". ")); hostPattern.MatchString(domain) {
		return domain
	}
	return ""
}
