package kube

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
)

// Explain adds to an error for a missing right which role to ask for. It returns any other as it is.
func Explain(err error, namespace string) error {
	if !apierrors.IsForbidden(err) {
		return err
	}
	return fmt.Errorf("%w; ask for a RoleBinding in namespace %s to the chart's operator role, or if you only list hosts to its viewer role; `kubectl get clusterroles | grep onboarding-plane` gives their names",
		err, namespace)
}

// LacksKind reports whether the cluster, or the caller's role, is from a release that did not have a kind yet.
func LacksKind(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsForbidden(err) }
