package kube

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Explain adds to an error for a missing right which role to ask for. It returns any other as it is.
func Explain(err error, namespace string) error {
	if !apierrors.IsForbidden(err) {
		return err
	}
	return fmt.Errorf("%w; ask for a RoleBinding in namespace %s to the chart's operator role, or if you only list hosts to its viewer role; `kubectl get clusterroles | grep onboarding-plane` gives their names", err, namespace)
}
