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
	"mesh.internal/onboarding/plane/kube"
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
	return fmt.Errorf("WorkloadGroup %.330s does not exist; %s", strings.TrimPrefix(group.String(), "/"),
		suggest(group, names, "create it first, or see `kubectl get workloadgroups -A`"))
}

// Rollouts lists both kinds in a namespace, or with "" all that the caller may see.
func (f Fleet) Rollouts(ctx context.Context, namespace string) (rollouts []onboarding.Rollout, err error) {
	err = f.inVisible(ctx, namespace, func(namespace string) error {
		var sidecars onboarding.SidecarRolloutList
		var agents onboarding.AgentRolloutList
		if err := f.Cluster.List(ctx, &sidecars, client.InNamespace(namespace)); err != nil {
			return fmt.Errorf("cannot list the rollouts: %w", err)
		}
		if err := f.Cluster.List(ctx, &agents, client.InNamespace(namespace)); err != nil && !kube.LacksKind(err) {
			return fmt.Errorf("cannot list the agent rollouts: %w", err)
		}
		rollouts = slices.Concat(rollouts, onboarding.Rollouts(sidecars.Items), onboarding.Rollouts(agents.Items))
		return nil
	})
	slices.SortStableFunc(rollouts, func(a, b onboarding.Rollout) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return rollouts, err
}
