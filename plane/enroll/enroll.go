// Package enroll binds hosts to their keys. It decides whether a host that has
// proved possession of a key may hold a link, by its enrollment, a join token
// or a cloud's proof.
package enroll

import (
	"context"
	"crypto/ed25519"
	"log/slog"
	"net/netip"
	"sync"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/admit"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll/token"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/kube/naming"
	"mesh.internal/onboarding/plane/metrics"
)

// Enroller judges joins.
type Enroller struct {
	Cluster kube.Cluster
	// Namespace is the plane's own, and Serves says whether it is to serve another.
	Namespace string
	Serves    func(namespace string) bool
	Ledger    *token.Ledger
	Attestor  *attest.Attestor
	Admitter  *admit.Admitter
	Events    events.EventRecorder
	Metrics   *metrics.Metrics
	Log       *slog.Logger

	// dueRechecks holds the name of each enrollment that has a look-up coming with no link to wait for, or has just had one.
	dueRechecks sync.Map
}

// Join is a host's request for a link. The host has signed the digest with the key.
type Join struct {
	// Enrolled says that the key has an enrollment which is not barred.
	Enrolled  bool
	PlaneName string
	Digest    onboardingv1.Digest
	Key       ed25519.PublicKey
	Group     types.NamespacedName
	// Workload is empty for a whole host.
	Workload string
	Evidence *onboardingv1.Evidence
	Source   netip.Addr
}

// Enroll returns the enrollment of a host that may hold a link, making it if
// need be. Any error but a refusal is a fault of the cluster.
func (e *Enroller) Enroll(ctx context.Context, join Join) (*onboarding.Enrollment, error) {
	if join.Evidence.GetKind() == nil || join.Evidence.GetToken() != nil {
		return e.byToken(ctx, join)
	}
	return e.byProof(ctx, join)
}

// Fingerprint stands for a host's key in names and statuses.
func Fingerprint(key []byte) string { return naming.Hash(key, 32) }

func (e *Enroller) read(ctx context.Context, name string) (*onboarding.Enrollment, bool, error) {
	key := client.ObjectKey{Namespace: e.Namespace, Name: name}
	enrollment := new(onboarding.Enrollment)
	found, err := e.Cluster.FindFresh(ctx, key, enrollment)
	enrollment.Namespace, enrollment.Name = key.Namespace, key.Name
	return enrollment, found, err
}

func (e *Enroller) group(ctx context.Context, name types.NamespacedName) (*networkingv1.WorkloadGroup, error) {
	if !e.Serves(name.Namespace) {
		return nil, onboardingv1.Refuse(onboardingv1.Refusal_REASON_GROUP_MISSING,
			"correct the group's namespace, or have the plane's administrator add it to --namespaces", "the plane does not serve namespace %s", name.Namespace)
	}
	group := new(networkingv1.WorkloadGroup)
	if found, err := e.Cluster.FindFresh(ctx, name, group); err != nil {
		return nil, err
	} else if !found || group.DeletionTimestamp != nil {
		return nil, GroupMissing(name)
	}
	return group, nil
}

// admit returns the rule that admits a host, or the refusal.
func (e *Enroller) admit(ctx context.Context, group *networkingv1.WorkloadGroup, spec *onboarding.EnrollmentSpec) (string, error) {
	decision, err := e.Admitter.Admit(ctx, group, admit.Host{Identity: spec.Identity, Cloud: spec.Cloud})
	if err != nil || decision.Admitted {
		return decision.Rule, err
	}
	return "", notAdmitted(decision)
}

// notAdmitted is the refusal of a host that policy has decided against.
func notAdmitted(decision admit.Decision) *onboardingv1.Refusal {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_NOT_ADMITTED, decision.Fix, "%s", decision.Reason)
}

// resume lets an enrolled host back in. One that is still registered keeps its
// grace period, but one that is not joins afresh and must be admitted.
func (e *Enroller) resume(ctx context.Context, enrollment *onboarding.Enrollment, join Join) (*onboarding.Enrollment, error) {
	spec := &enrollment.Spec
	if spec.Evicted {
		return nil, Barred(enrollment)
	}
	changed := spec.Workload != join.Workload
	spec.Workload = join.Workload
	group, err := e.group(ctx, types.NamespacedName{Namespace: spec.Namespace, Name: spec.Group})
	if err != nil {
		return nil, err
	}
	allowed, err := e.Authorize(ctx, enrollment, group)
	switch {
	case err != nil:
		return nil, err
	case allowed.Link != nil:
		return nil, e.report(group, spec.Host, allowed.Link)
	case allowed.Objection == nil:
		changed = changed || spec.Dismissed || spec.UnadmittedSince != nil
		spec.Dismissed, spec.UnadmittedSince = false, nil
	}
	if changed {
		return enrollment, e.store(ctx, enrollment)
	}
	return enrollment, nil
}

// place puts an enrollment in a group, under a name that no other host has.
func (e *Enroller) place(ctx context.Context, enrollment *onboarding.Enrollment, join Join, name string) error {
	holder, err := OfHost(ctx, e.Cluster, types.NamespacedName{Namespace: join.Group.Namespace, Name: name})
	if err != nil {
		return err
	}
	if holder != nil && holder.Name != enrollment.Name {
		name = naming.Join(name, naming.Hash([]byte(enrollment.Name), 10))
	}
	spec := &enrollment.Spec
	spec.Workload, spec.Namespace, spec.Group, spec.Host = join.Workload, join.Group.Namespace, join.Group.Name, name
	spec.Dismissed, spec.UnadmittedSince, spec.AbsentSince = false, nil, nil
	bind(enrollment, join.Key)
	isNew := enrollment.UID == ""
	// This comes first, since a join that is stored does not pass here again.
	if err := e.revokeOldKeys(ctx, enrollment); err != nil {
		return err
	}
	if err = e.store(ctx, enrollment); err == nil && isNew {
		err = e.checkAgain(ctx, enrollment, join)
	}
	return err
}

// store writes by compare-and-swap, so that of two keys for one identity only one wins.
func (e *Enroller) store(ctx context.Context, enrollment *onboarding.Enrollment) (err error) {
	if enrollment.UID == "" {
		err = e.Cluster.Create(ctx, enrollment)
	} else {
		err = e.Cluster.Update(ctx, enrollment)
	}
	if err == nil {
		e.Cluster.AwaitCache(ctx, enrollment)
	}
	return err
}

// report shows an operator, on the group, the refusal of a host that has been attested.
func (e *Enroller) report(group *networkingv1.WorkloadGroup, host string, err error) error {
	if refusal := onboardingv1.RefusalOf(err); refusal != nil {
		// Events that share an action are merged, whatever their text.
		action := "Refuse-" + naming.Hash([]byte(host+refusal.GetMessage()), 12)
		e.Events.Eventf(group, nil, corev1.EventTypeWarning, "JoinRefused", action, "%.253s: %.700s", host, refusal.GetMessage())
	}
	return err
}

func (e *Enroller) audit(enrollment *onboarding.Enrollment, join Join, rule string) {
	e.Log.Info("enrolled a host", "audit", "enrol", "group", join.Group, "host", enrollment.Spec.Host,
		"enrollment", enrollment.Name, "key", Fingerprint(join.Key), "source", join.Source, "rule", rule, "token", TokenOf(enrollment.Spec.Identity))
}
