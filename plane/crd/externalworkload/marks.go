package externalworkload

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// SourceAnnotation names, as NAMESPACE/NAME, the ExternalWorkload for which
	// the plane made an object. An owner reference cannot cross namespaces.
	SourceAnnotation = "onboarding.mesh.internal/made-for"
	// ConsentAnnotation lists, on a namespace, the other namespaces whose
	// ExternalWorkloads may register in it.
	ConsentAnnotation = "onboarding.mesh.internal/accept-external-workloads-from"
)

// SourceOf returns the ExternalWorkload for which an object was made.
func SourceOf(object metav1.Object) (types.NamespacedName, bool) {
	namespace, name, ok := strings.Cut(object.GetAnnotations()[SourceAnnotation], "/")
	return types.NamespacedName{Namespace: namespace, Name: name}, ok && namespace != "" && name != ""
}

// Consents reports whether the ExternalWorkloads of the namespace from may
// register in target.
func Consents(target metav1.Object, from string) bool {
	if target.GetName() == from {
		return true
	}
	for listed := range strings.SplitSeq(target.GetAnnotations()[ConsentAnnotation], ",") {
		if strings.TrimSpace(listed) == from {
			return true
		}
	}
	return false
}
