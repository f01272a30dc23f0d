package boot

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube/naming"
)

const (
	// hostLabelsAnnotation lists, with commas, the only label keys that a group's hosts may add.
	hostLabelsAnnotation = "onboarding.mesh.internal/host-labels"

	canonicalNameLabel     = "service.istio.io/canonical-name"
	canonicalRevisionLabel = "service.istio.io/canonical-revision"
	tlsModeLabel           = "security.istio.io/tlsMode"
)

// annotations returns a group's, with those meant for its workloads winning.
func annotations(group *networkingv1.WorkloadGroup) map[string]string {
	all := map[string]string{}
	maps.Copy(all, group.Annotations)
	maps.Copy(all, group.Spec.GetMetadata().GetAnnotations())
	return all
}

func groupLabels(group *networkingv1.WorkloadGroup) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, group.Spec.GetMetadata().GetLabels())
	maps.Copy(labels, group.Spec.GetTemplate().GetLabels())
	return labels
}

// ServiceAccount returns the account of a group's hosts.
func ServiceAccount(group *networkingv1.WorkloadGroup) string {
	return cmp.Or(group.Spec.GetTemplate().GetServiceAccount(), "default")
}

// HostLabels returns those of a host's labels that it may add to its group's,
// and says why it may not add the others. A label can pull another Service's traffic.
func HostLabels(group *networkingv1.WorkloadGroup, claimed map[string]string) (accepted map[string]string, warnings []string) {
	if len(claimed) == 0 {
		return nil, nil
	}
	own := groupLabels(group)
	list, limited := annotations(group)[hostLabelsAnnotation]
	allowed := strings.Fields(strings.ReplaceAll(list, ",", " "))
	for _, key := range slices.Sorted(maps.Keys(claimed)) {
		value := claimed[key]
		why := labelObjection(own, key, value)
		switch groupValue, set := own[key]; {
		case set && groupValue == value:
			continue
		case why != "":
		case limited && !slices.Contains(allowed, key):
			why = "the group's annotation " + hostLabelsAnnotation + " does not list it"
		default:
			if accepted == nil {
				accepted = map[string]string{}
			}
			accepted[key] = value
			continue
		}
		warnings = append(warnings, fmt.Sprintf("label %.80q is refused: %s", key, why))
	}
	return accepted, warnings
}

// labelObjection says why no host of a group with some labels may have another, whoever sets it.
func labelObjection(own map[string]string, key, value string) string {
	switch groupValue, set := own[key]; {
	case set:
		return fmt.Sprintf("the group sets it to %q", groupValue)
	case len(validation.IsQualifiedName(key)) > 0 || len(validation.IsValidLabelValue(value)) > 0:
		return "it is not a valid Kubernetes label, whose key and value take letters, digits, and '-', '_' or '.' between them"
	case reserved(key):
		return "the key is reserved; set it on the group"
	}
	return ""
}

// CheckLabel says why an operator may not set or remove a label of a group's host.
func CheckLabel(group *networkingv1.WorkloadGroup, key, value string) error {
	if why := labelObjection(groupLabels(group), key, value); why != "" {
		return fmt.Errorf("label %.80q is refused: %s", key, why)
	}
	return nil
}

// WithClusterLabels returns the labels that a host adds to its group's, given those that HostLabels accepted.
// The group's list of keys does not bind operators, since it is there to limit what a host can claim.
func WithClusterLabels(group *networkingv1.WorkloadGroup, accepted map[string]string, cluster registration.ClusterLabels) map[string]string {
	if len(cluster.Set)+len(cluster.Removed) == 0 {
		return accepted
	}
	labels := map[string]string{}
	maps.Copy(labels, accepted)
	for _, key := range cluster.Removed {
		delete(labels, key)
	}
	for key, value := range cluster.Set {
		if CheckLabel(group, key, value) == nil {
			labels[key] = value
		}
	}
	return labels
}

// LabelsOf returns all of a host's labels, given those that it claims and what operators have done to them.
func LabelsOf(group *networkingv1.WorkloadGroup, claimed map[string]string, cluster registration.ClusterLabels) map[string]string {
	accepted, _ := HostLabels(group, claimed)
	return Labels(group, WithClusterLabels(group, accepted, cluster))
}

func reserved(key string) bool {
	domain, _, prefixed := strings.Cut(key, "/")
	if !prefixed {
		return key == "istio" || key == "istio-locality"
	}
	// These are Kubernetes' recommended labels for applications.
	if domain == "app.kubernetes.io" {
		return false
	}
	return slices.ContainsFunc([]string{"istio.io", "kubernetes.io", "k8s.io", "onboarding.mesh.internal"}, func(owner string) bool {
		return strings.HasSuffix("."+domain, "."+owner)
	})
}

// Labels returns all of a host's labels, given those it may add.
func Labels(group *networkingv1.WorkloadGroup, accepted map[string]string) map[string]string {
	labels := map[string]string{tlsModeLabel: "istio"}
	maps.Copy(labels, accepted)
	maps.Copy(labels, groupLabels(group))
	labels[canonicalNameLabel] = cmp.Or(labels[canonicalNameLabel], labels["app.kubernetes.io/name"], labels["app"], naming.LabelValue(group.Name))
	labels[canonicalRevisionLabel] = cmp.Or(labels[canonicalRevisionLabel], labels["app.kubernetes.io/version"], labels["version"], "latest")
	return labels
}
