package enroll

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/kube/naming"
)

// A machine has one key. It is enrolled either as a whole, or once for the group of each of its workloads.

// keyLabel finds the enrollments of a machine's workloads without a cache.
const keyLabel = "onboarding.mesh.internal/host-key"

// enrollmentName returns the name for a join by a machine, which is named for its key or its cloud's identity.
// A workload's goes by its group, so that another name on the host cannot shed a cordon or an eviction.
func enrollmentName(machine string, join Join) string {
	if join.Workload == "" {
		return machine
	}
	return machine + "." + naming.Hash([]byte(join.Group.String()), 16)
}

func machineOf(enrollment *onboarding.Enrollment) string {
	machine, _, _ := strings.Cut(enrollment.Name, ".")
	return machine
}

// Workloads returns the enrollments of all the workloads on an enrollment's machine, that one included.
func Workloads(ctx context.Context, cluster client.Reader, enrollment *onboarding.Enrollment) ([]onboarding.Enrollment, error) {
	if enrollment.Spec.Workload == "" {
		return []onboarding.Enrollment{*enrollment}, nil
	}
	var found onboarding.EnrollmentList
	err := cluster.List(ctx, &found, client.InNamespace(enrollment.Namespace), client.MatchingLabels{keyLabel: Fingerprint(enrollment.Spec.PublicKey)})
	return found.Items, err
}

// neighbours returns from the cache the other enrollments that have a key, or the same identity as an enrollment.
func (e *Enroller) neighbours(ctx context.Context, enrollment *onboarding.Enrollment, key []byte) ([]onboarding.Enrollment, error) {
	var byKey, byIdentity onboarding.EnrollmentList
	err := errors.Join(
		e.Cluster.List(ctx, &byKey, client.MatchingFields{keyIndex: Fingerprint(key)}),
		e.Cluster.List(ctx, &byIdentity, client.MatchingFields{machineIndex: machineOf(enrollment)}))
	return slices.DeleteFunc(append(byKey.Items, byIdentity.Items...), func(other onboarding.Enrollment) bool { return other.Name == enrollment.Name }), err
}

// checkMachine returns the refusal of a join that does not fit with its machine's other enrollments.
func (e *Enroller) checkMachine(ctx context.Context, enrollment *onboarding.Enrollment, join Join) error {
	neighbours, err := e.neighbours(ctx, enrollment, join.Key)
	if err != nil {
		return err
	}
	rebinds := func(bound *onboarding.EnrollmentSpec) bool {
		return mayRebind(e.Attestor.Rebind(), bound, enrollment.Spec.Cloud, time.Now())
	}
	if refusal := judgeNeighbours(neighbours, join, rebinds); refusal != nil {
		return refusal
	}
	return nil
}

// judgeNeighbours names no other enrollment, since the refusal reaches the team of this join's group.
func judgeNeighbours(neighbours []onboarding.Enrollment, join Join, rebinds func(*onboarding.EnrollmentSpec) bool) *onboardingv1.Refusal {
	const forget = "find the machine's enrollments with `onboarding-plane hosts -A -o wide`, and remove those that it no longer has with `onboarding-plane forget`"
	workloads := map[string]bool{}
	for i := range neighbours {
		other := &neighbours[i]
		spec := &other.Spec
		sameKey, sameGroup := bytes.Equal(spec.PublicKey, join.Key), inGroup(other, join.Group)
		switch {
		// Enrollments of whole hosts have never had a say in each other.
		case spec.Workload == "" && join.Workload == "":
		case spec.WholeHostEvicted, spec.Evicted && (spec.Workload == "" || sameGroup):
			return onboardingv1.Refuse(onboardingv1.Refusal_REASON_EVICTED,
				"to undo that, run `onboarding-plane readmit --whole-host` on it", "an operator has evicted this host")
		case !sameKey && !rebinds(spec):
			return keyMismatch("if the host lost its state, " + forget)
		case !sameKey:
		case spec.Workload == "" || join.Workload == "":
			return onboardingv1.Refuse(onboardingv1.Refusal_REASON_WORKLOAD_CONFLICT, forget,
				"a host joins either as a whole or by its workloads, and this one is enrolled in the other form")
		case sameGroup:
			return onboardingv1.Refuse(onboardingv1.Refusal_REASON_WORKLOAD_CONFLICT, forget,
				"the host already has a workload in group %s, by another proof", join.Group)
		default:
			workloads[other.Name] = true
		}
	}
	if len(workloads) >= onboardingv1.MaxWorkloads {
		return onboardingv1.Refuse(onboardingv1.Refusal_REASON_WORKLOAD_CONFLICT, forget,
			"the host already has %d workloads, which is the limit", onboardingv1.MaxWorkloads)
	}
	return nil
}

// checkAgain deletes a new enrollment that has lost a race. Two workloads have two
// names, so no compare-and-swap keeps two keys for one identity from both being stored.
func (e *Enroller) checkAgain(ctx context.Context, enrollment *onboarding.Enrollment, join Join) error {
	refusal := e.checkMachine(ctx, enrollment, join)
	if refusal == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return cmp.Or(client.IgnoreNotFound(e.Cluster.Delete(ctx, enrollment, client.Preconditions{UID: &enrollment.UID})), refusal)
}

// revokeOldKeys moves the other workloads of a re-imaged machine to its new key, with what
// operators have decided about them. It deletes the enrollments of the form that the machine no longer has.
func (e *Enroller) revokeOldKeys(ctx context.Context, enrollment *onboarding.Enrollment) error {
	neighbours, err := e.neighbours(ctx, enrollment, enrollment.Spec.PublicKey)
	for i := range neighbours {
		other := &neighbours[i]
		if err != nil || bytes.Equal(other.Spec.PublicKey, enrollment.Spec.PublicKey) ||
			!mayRebind(e.Attestor.Rebind(), &other.Spec, enrollment.Spec.Cloud, time.Now()) {
			continue
		}
		if (other.Spec.Workload == "") != (enrollment.Spec.Workload == "") && !other.Spec.Evicted {
			err = client.IgnoreNotFound(e.Cluster.Delete(ctx, other, client.Preconditions{ResourceVersion: &other.ResourceVersion}))
			continue
		}
		bind(other, enrollment.Spec.PublicKey)
		adopt(&other.Spec, attest.Attested{Identity: enrollment.Spec.Identity, Cloud: enrollment.Spec.Cloud}, true)
		err = e.Cluster.Update(ctx, other)
	}
	return err
}

func bind(enrollment *onboarding.Enrollment, key []byte) {
	enrollment.Spec.PublicKey = key
	if enrollment.Spec.Workload != "" {
		metav1.SetMetaDataLabel(&enrollment.ObjectMeta, keyLabel, Fingerprint(key))
	}
}
