package rollout

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/kube/naming"
)

// keepHalt is how long a halt outlasts its group, which a tool may delete and make again.
const keepHalt = 30 * 24 * time.Hour

// ReadState returns a group's state from the plane's namespace. It has no uid if none is stored.
func ReadState(ctx context.Context, reader client.Reader, namespace string, group types.NamespacedName, options ...client.GetOption) (*onboarding.GroupState, error) {
	state := &onboarding.GroupState{Spec: onboarding.GroupStateSpec{Namespace: group.Namespace, Group: group.Name}}
	// A namespace's name has no dot, so no two groups share a name.
	key := client.ObjectKey{Namespace: namespace, Name: group.Namespace + "." + naming.Hash([]byte(group.Name), 16)}
	_, err := kube.Find(ctx, reader, key, state, options...)
	state.Namespace, state.Name = key.Namespace, key.Name
	return state, err
}

// storeState writes by compare-and-swap.
func (c *Controller) storeState(ctx context.Context, state *onboarding.GroupState) (err error) {
	if state.UID == "" {
		err = c.Cluster.Create(ctx, state)
	} else {
		err = c.Cluster.Update(ctx, state)
	}
	if err == nil {
		c.Cluster.AwaitCache(ctx, state)
	}
	return err
}

// deleteStates deletes the states of a namespace's groups that no longer exist.
func (c *Controller) deleteStates(ctx context.Context, namespace string, groups map[string]onboarding.GroupRollout) error {
	var states onboarding.GroupStateList
	if err := c.Cluster.List(ctx, &states, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for i := range states.Items {
		state := &states.Items[i]
		halted := min(time.Since(state.Spec.Halt.Since.Time), time.Since(state.Spec.Agents.Halt.Since.Time)) < keepHalt
		if _, exists := groups[state.Spec.Group]; exists || state.Spec.Namespace != namespace || halted {
			continue
		}
		if err := c.Cluster.Delete(ctx, state.DeepCopy(), client.Preconditions{ResourceVersion: &state.ResourceVersion}); err != nil {
			return err
		}
	}
	return nil
}
