package admit

import (
	"context"
	"fmt"
	"slices"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/replica"
)

// statusWriter tells each policy what it selects, and which parts of it are idle.
type statusWriter struct {
	client  client.Client
	replica *replica.Replica
	options Options
}

// SetupPolicyStatus adds the controller that writes the status of every
// OnboardingPolicy while self leads.
func SetupPolicyStatus(mgr manager.Manager, self *replica.Replica, options Options) error {
	w := &statusWriter{client: mgr.GetClient(), replica: self, options: options}
	return builder.ControllerManagedBy(mgr).
		For(&policy.OnboardingPolicy{}).
		Watches(&networkingv1.WorkloadGroup{}, handler.EnqueueRequestsFromMapFunc(
			func(ctx context.Context, group client.Object) []reconcile.Request {
				return w.policiesIn(ctx, group.GetNamespace())
			})).
		WatchesRawSource(self.Elections(func(ctx context.Context) []reconcile.Request {
			return w.policiesIn(ctx, metav1.NamespaceAll)
		})).
		Complete(w)
}

func (w *statusWriter) policiesIn(ctx context.Context, namespace string) []reconcile.Request {
	var policies policy.OnboardingPolicyList
	if err := w.client.List(ctx, &policies, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "cannot list policies")
	}
	var requests []reconcile.Request
	for i := range policies.Items {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&policies.Items[i])})
	}
	return requests
}

// Reconcile brings one policy's status up to date.
func (w *statusWriter) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	if !w.replica.Leading() {
		return reconcile.Result{}, nil
	}
	var p policy.OnboardingPolicy
	if err := w.client.Get(ctx, request.NamespacedName, &p); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	var groups networkingv1.WorkloadGroupList
	if err := w.client.List(ctx, &groups, client.InNamespace(p.Namespace)); err != nil {
		return reconcile.Result{}, fmt.Errorf("cannot list groups: %w", err)
	}
	status := w.options.policyStatus(&p, groups.Items)
	if equality.Semantic.DeepEqual(status, p.Status) {
		return reconcile.Result{}, nil
	}
	p.Status = status
	// A conflict means that a newer policy is on its way through the cache.
	if err := w.client.Status().Update(ctx, &p); client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return reconcile.Result{}, fmt.Errorf("cannot write the policy's status: %w", err)
	}
	return reconcile.Result{}, nil
}

func (o Options) policyStatus(p *policy.OnboardingPolicy, groups []*networkingv1.WorkloadGroup) policy.Status {
	var selectors []labels.Selector
	for _, allow := range p.Spec.Allow {
		readable, _ := groupSelectors(allow)
		selectors = append(selectors, readable...)
	}
	status := policy.Status{ObservedGeneration: p.Generation, Conditions: slices.Clone(p.Status.Conditions)}
	for _, group := range groups {
		if selectsAny(selectors, group.Labels) {
			status.SelectedGroups++
		}
	}
	effective := metav1.Condition{Type: policy.ConditionEffective, Status: metav1.ConditionFalse, ObservedGeneration: p.Generation}
	switch findings := o.reviewPolicy(p.Spec); {
	case len(findings) > 0:
		// IdleRules means that some parts of the policy can admit nobody: an untrusted cloud or issuer, a field that needs a cloud API that is off, or a malformed label.
		effective.Reason, effective.Message = "IdleRules", Summary(findings)
	case status.SelectedGroups == 0:
		// NoGroupSelected means that no WorkloadGroup in the policy's namespace has the labels that it selects.
		effective.Reason = "NoGroupSelected"
		effective.Message = "no WorkloadGroup of this namespace is selected; selectors read a group's metadata.labels, not the labels under its spec"
	default:
		// InEffect means that the policy selects a group, and each of its matchers can admit a host.
		effective.Status, effective.Reason = metav1.ConditionTrue, "InEffect"
	}
	meta.SetStatusCondition(&status.Conditions, effective)
	return status
}
