package fleet

import (
	"context"
	"fmt"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll/token"
	"mesh.internal/onboarding/plane/kube"
)

// Tokens lists the join tokens of a namespace, or with "" all that the caller may see.
func (f Fleet) Tokens(ctx context.Context, namespace string) (tokens []onboarding.JoinToken, err error) {
	err = f.inVisible(ctx, namespace, func(namespace string) error {
		var list onboarding.JoinTokenList
		if err := f.Cluster.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return fmt.Errorf("cannot list the tokens: %w", err)
		}
		tokens = append(tokens, list.Items...)
		return nil
	})
	return tokens, err
}

// UsableTokens returns those with which some hosts enrolled, and that could enroll more. It leaves out what cannot be read.
func (f Fleet) UsableTokens(ctx context.Context, hosts []Host) (usable []*onboarding.JoinToken) {
	seen := map[types.NamespacedName]bool{}
	for _, host := range hosts {
		name := types.NamespacedName{Namespace: host.Namespace, Name: host.Token}
		if host.Token == "" || seen[name] {
			continue
		}
		seen[name] = true
		if record, _ := kube.Get[onboarding.JoinToken](ctx, f.Cluster, name); record != nil && token.StateOf(record, time.Now()) == token.Usable {
			usable = append(usable, record)
		}
	}
	return usable
}

// PlaneFor checks that a group exists, and returns what its hosts must know of the plane.
func (f Fleet) PlaneFor(ctx context.Context, group types.NamespacedName) (authority.Advertisement, error) {
	if err := f.Cluster.Get(ctx, group, new(networkingv1.WorkloadGroup)); err != nil {
		if missing := f.CheckGroup(ctx, group); missing != nil {
			return authority.Advertisement{}, missing
		}
		return authority.Advertisement{}, fmt.Errorf("cannot read WorkloadGroup %s: %w", group, kube.Explain(err, group.Namespace))
	}
	return f.advertisement(ctx, group.Namespace)
}

// advertisement asks the plane by way of a namespace, if the caller may not read the plane's own.
func (f Fleet) advertisement(ctx context.Context, namespace string) (authority.Advertisement, error) {
	plane, err := authority.ReadAdvertisement(ctx, f.Cluster, f.Namespace)
	if !apierrors.IsForbidden(err) {
		return plane, err
	}
	answered, err := f.request(ctx, namespace, onboarding.HostRequestSpec{})
	if err != nil {
		return plane, err
	}
	defer f.withdraw(ctx, answered)
	told := answered.Status.Plane
	return authority.Advertisement{
		Endpoint: told.Endpoint, TrustBundle: []byte(told.TrustBundle), PresentsRoot: told.PresentsRoot, PropagationDelay: told.PropagationDelay.Duration,
		// Every release that answers requests serves them.
		ShortLines: true,
	}, nil
}
