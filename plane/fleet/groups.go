package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/onboarding"
)

// Groups returns NAMESPACE/NAME of each WorkloadGroup of a namespace, or with "" of all that the caller may see.
func (f Fleet) Groups(ctx context.Context, namespace string) (names []string, err error) {
	err = f.inVisible(ctx, namespace, func(namespace string) error {
		var groups networkingv1.WorkloadGroupList
		err := f.Cluster.List(ctx, &groups, client.InNamespace(namespace))
		for _, group := range groups.Items {
			names = append(names, client.ObjectKeyFromObject(group).String())
		}
		return err
	})
	slices.Sort(names)
	return names, err
}

// CheckGroup fails if a group, whose namespace may be empty, is known not to exist.
func (f Fleet) CheckGroup(ctx context.Context, group types.NamespacedName) error {
	names, err := f.Groups(ctx, group.Namespace)
	if err != nil || slices.ContainsFunc(names, func(name string) bool { return SplitName(name, "").Name == group.Name }) {
		return nil //nolint:nilerr // A caller may work with a group and not be allowed to list them.
	}
	names, _ = f.Groups(ctx, "")
	if group.Namespace != "" && apierrors.IsNotFound(f.Cluster.Get(ctx, client.ObjectKey{Name: group.Namespace}, new(corev1.Namespace))) {
		return fmt.Errorf("namespace %.70q does not exist; %s", group.Namespace, suggest(group, names, "see `kubectl get workloadgroups -A`"))
	}
	return fmt.Errorf("WorkloadGroup %.330s does not exist; %s", strings.TrimPrefix(group.String(), "/"), suggest(group, names, "create it first, or see `kubectl get workloadgroups -A`"))
}

// Rollouts lists those of a namespace, or with "" all that the caller may see.
func (f Fleet) Rollouts(ctx context.Context, namespace string) (rollouts []onboarding.SidecarRollout, err error) {
	err = f.inVisible(ctx, namespace, func(namespace string) error {
		var list onboarding.SidecarRolloutList
		if err := f.Cluster.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return fmt.Errorf("cannot list the rollouts: %w", err)
		}
		rollouts = append(rollouts, list.Items...)
		return nil
	})
	slices.SortFunc(rollouts, func(a, b onboarding.SidecarRollout) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return rollouts, err
}
