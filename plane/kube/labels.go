package kube

import (
	"maps"

	"k8s.io/apimachinery/pkg/util/validation"
)

// GroupLabel names the group of a registration or an entry, as
// naming.LabelValue gives it. It also marks them as the plane's.
const GroupLabel = "onboarding.mesh.internal/group"

// ValidLabels deletes GroupLabel and what the API server would refuse. One bad label of a group must not cost a host its records.
func ValidLabels(labels map[string]string) map[string]string {
	maps.DeleteFunc(labels, func(key, value string) bool {
		return key == GroupLabel || len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0
	})
	return labels
}
