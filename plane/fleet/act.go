package fleet

import (
	"context"
	"crypto/rand"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/action"
	"mesh.internal/onboarding/plane/audit"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// NewAction completes an action for a number of hosts. Cordons of several keep to the budget, and each restart has a name.
func NewAction(act onboarding.Action, hosts int) onboarding.Action {
	act.Queued = act.Verb == onboarding.VerbCordon && hosts > 1
	if act.Verb == onboarding.VerbRestart {
		act.Restart = rand.Text()
	}
	return act
}

// Act does something to hosts, and reports on each as it goes. A failure on one keeps it from no other.
func (f Fleet) Act(ctx context.Context, hosts []Host, act onboarding.Action, report func(Host, onboarding.Result)) error {
	perform, err := f.performer(ctx, hosts, act)
	for rest := hosts; err == nil && len(rest) > 0; {
		// A request is for one namespace.
		batch := rest[:min(len(rest), onboarding.MaxRequestHosts)]
		if other := slices.IndexFunc(batch, func(h Host) bool { return h.Namespace != rest[0].Namespace }); other >= 0 {
			batch = batch[:other]
		}
		var results []onboarding.Result
		results, err = perform(batch)
		for i, result := range results[:min(len(results), len(batch))] {
			report(batch[i], result)
		}
		rest = rest[len(batch):]
	}
	return err
}

// performer returns the way in which the caller can act: on the enrollments, or else by asking the plane.
func (f Fleet) performer(ctx context.Context, hosts []Host, act onboarding.Action) (func([]Host) ([]onboarding.Result, error), error) {
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
		Namespace: f.Namespace, Verb: "patch", Group: onboarding.GroupVersion().Group, Resource: "enrollments",
	}}}
	if err := f.Cluster.Create(ctx, review); err != nil {
		return nil, err
	}
	if !review.Status.Allowed || slices.ContainsFunc(hosts, func(h Host) bool { return h.enrollment.Name == "" }) {
		return func(batch []Host) ([]onboarding.Result, error) { return f.actByRequest(ctx, batch, act) }, nil
	}
	by, err := audit.Whoami(ctx, f.Cluster)
	return func(batch []Host) ([]onboarding.Result, error) {
		var targets []action.Target
		for _, host := range batch {
			targets = append(targets, action.Target{Host: host.Key(), Enrollment: client.ObjectKeyFromObject(host.enrollment)})
		}
		return action.Run{Action: act, Cluster: f.Cluster, By: by}.On(ctx, targets), ctx.Err()
	}, err
}

func (f Fleet) actByRequest(ctx context.Context, batch []Host, act onboarding.Action) ([]onboarding.Result, error) {
	spec := onboarding.HostRequestSpec{Action: &act}
	if act.WholeHost {
		spec.RequesterDetails = new(onboarding.UserDetails)
	}
	for _, host := range batch {
		spec.Hosts = append(spec.Hosts, host.Name)
	}
	answered, err := f.request(ctx, batch[0].Namespace, spec)
	if err != nil {
		return nil, err
	}
	defer f.withdraw(ctx, answered)
	return answered.Status.Results, nil
}

// GroupsServedOnlyBy returns the groups that would get no traffic without some hosts, as far as can be found out.
func (f Fleet) GroupsServedOnlyBy(ctx context.Context, hosts []Host) (groups []string) {
	chosen, served := map[types.NamespacedName]bool{}, map[types.NamespacedName]bool{}
	for _, host := range hosts {
		chosen[host.Key()] = true
		if host.Healthy {
			served[types.NamespacedName{Namespace: host.Namespace, Name: host.Group}] = true
		}
	}
	for group := range served {
		peers, err := f.Hosts(ctx, Filter{Namespace: group.Namespace, Group: group.Name})
		if err == nil && !slices.ContainsFunc(peers, func(h Host) bool { return !chosen[h.Key()] && h.Healthy && h.State != Cordoned && h.State != Evicted }) {
			groups = append(groups, group.String())
		}
	}
	slices.Sort(groups)
	return groups
}
