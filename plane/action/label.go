package action

import (
	"context"
	"fmt"
	"maps"
	"slices"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
)

const maxLabels = 64

func (r Run) label(ctx context.Context, h host, labels *registration.ClusterLabels) error {
	name := types.NamespacedName{Namespace: h.name.Namespace, Name: h.enrollment.Spec.Group}
	group, err := kube.Get[networkingv1.WorkloadGroup](ctx, r.Cluster, name)
	if err != nil {
		return err
	} else if group == nil {
		return fmt.Errorf("%s; create it first", enroll.GroupMissing(name).GetMessage())
	}
	if h.record != nil {
		return relabel(labels, r.Action, group, h.record.Spec.Registration.ClaimedLabels())
	}
	absent, err := kube.Get[onboarding.AbsentHost](ctx, r.Cluster, h.name)
	if absent == nil {
		absent = new(onboarding.AbsentHost)
	}
	if err != nil {
		return err
	}
	return relabel(labels, r.Action, group, absent.Spec.Last.Labels)
}

// relabel edits labels as `kubectl label` does. The removal of one that the host claims is recorded, or the host would bring it back.
func relabel(labels *registration.ClusterLabels, action onboarding.Action, group *networkingv1.WorkloadGroup, claimed map[string]string) error {
	now := boot.LabelsOf(group, claimed, *labels)
	forgetRemoval := func(key string) {
		labels.Removed = slices.DeleteFunc(labels.Removed, func(removed string) bool { return removed == key })
	}
	for _, key := range slices.Sorted(maps.Keys(action.Labels)) {
		value := action.Labels[key]
		if err := boot.CheckLabel(group, key, value); err != nil {
			return err
		}
		if old, has := now[key]; has && old != value && !action.Force {
			return fmt.Errorf("label %s already has the value %q; pass --overwrite to change it", key, old)
		}
		forgetRemoval(key)
		if labels.Set == nil {
			labels.Set = map[string]string{}
		}
		labels.Set[key] = value
	}
	for _, key := range action.RemoveLabels {
		// A label that the group has taken over since can still be cleared away.
		if _, set := labels.Set[key]; !set {
			if err := boot.CheckLabel(group, key, ""); err != nil {
				return err
			}
		}
		delete(labels.Set, key)
		forgetRemoval(key)
		if _, own := claimed[key]; own {
			labels.Removed = append(labels.Removed, key)
		}
	}
	if max(len(labels.Set), len(labels.Removed)) > maxLabels {
		return fmt.Errorf("a host can have at most %d labels from the cluster; remove some", maxLabels)
	}
	return nil
}
