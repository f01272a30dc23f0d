package enroll

import (
	"context"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/admit"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
)

// Earlier releases missed some changes to a VM, such as a new service account, and so admit hosts that they should not.
// An upgrade must cut no traffic, so what would remove such a host waits in spec.corrected for as long as the host is registered.

// latest returns the newest facts in an enrollment.
func latest(spec *onboarding.EnrollmentSpec) admit.Host {
	if spec.Corrected != nil {
		return admit.Host{Identity: spec.Corrected.Identity, Cloud: spec.Corrected.Cloud}
	}
	return admit.Host{Identity: spec.Identity, Cloud: spec.Cloud}
}

// decide judges a host by its newest facts. One with corrections that wait may still stay by its old ones.
func decide(policy func(admit.Host) admit.Decision, spec *onboarding.EnrollmentSpec, registered bool) admit.Decision {
	if spec.Ended() {
		return admit.Decision{Reason: "ECS says that the task has ended", Fix: "run a new task"}
	}
	decision := policy(latest(spec))
	if !decision.Admitted && spec.Corrected != nil && registered {
		return policy(admit.Host{Identity: spec.Identity, Cloud: spec.Cloud})
	}
	return decision
}

// spares reports whether new facts must wait, as they alone would remove a registered host. The policy is nil while the group is away.
func spares(policy func(admit.Host) admit.Decision, spec *onboarding.EnrollmentSpec, now admit.Host) bool {
	was := admit.Host{Identity: spec.Identity, Cloud: spec.Cloud}
	if policy == nil {
		return !equality.Semantic.DeepEqual(was, now)
	}
	removes := func(host admit.Host) bool {
		decision := policy(host)
		return !decision.Admitted && !decision.Undecided
	}
	return removes(now) && !removes(was)
}

// adopt makes facts count. They are complete if no look-up could add to them.
func adopt(spec *onboarding.EnrollmentSpec, host attest.Attested, complete bool) {
	spec.Identity, spec.Cloud, spec.Corrected = host.Identity, host.Cloud, nil
	spec.FollowsCloud = spec.FollowsCloud || complete && host.Cloud != nil
}

// learn stores what a proof or a look-up says of an enrolled host, and reports whether that is new.
func (e *Enroller) learn(ctx context.Context, enrollment *onboarding.Enrollment, host attest.Attested, lookedUp bool) (bool, error) {
	spec, before := &enrollment.Spec, enrollment.Spec.DeepCopy()
	keepBootDisk(spec.Cloud, host.Cloud)
	waits, err := e.mustWait(ctx, enrollment, admit.Host{Identity: host.Identity, Cloud: host.Cloud})
	if err != nil {
		return false, err
	}
	complete := lookedUp || !e.Attestor.LooksUp(host.Identity)
	if waits {
		spec.Corrected = &onboarding.CorrectedFacts{Identity: host.Identity, Cloud: host.Cloud}
	} else {
		adopt(spec, host, complete)
	}
	if complete {
		spec.LookUpFailure = nil
	}
	if equality.Semantic.DeepEqual(spec, before) {
		return false, nil
	}
	return true, e.store(ctx, enrollment)
}

func (e *Enroller) mustWait(ctx context.Context, enrollment *onboarding.Enrollment, now admit.Host) (bool, error) {
	spec := &enrollment.Spec
	if spec.FollowsCloud || spec.Cloud == nil || spec.Dismissed {
		return false, nil
	}
	registered, err := kube.Find(ctx, e.Cluster, HostKey(enrollment), new(registration.WorkloadAutoRegistration), client.UnsafeDisableDeepCopy)
	if err != nil || !registered {
		return false, err
	}
	group, err := kube.Get[networkingv1.WorkloadGroup](ctx, e.Cluster, client.ObjectKey{Namespace: spec.Namespace, Name: spec.Group})
	if err != nil || group == nil {
		return spares(nil, spec, now), err
	}
	rules, err := e.Admitter.Rules(ctx, group)
	return err == nil && spares(rules.Decide, spec, now), err
}
