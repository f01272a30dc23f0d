package hosts

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

func taskIdentity() registration.Identity {
	return registration.Identity{AWS: &registration.AWSIdentity{ECS: &registration.ECSTask{TaskID: "1"}}}
}

func TestTaskRegistersNoAddressButItsOwn(t *testing.T) {
	for name, claim := range map[string]*onboardingv1.Address{"private": {Ip: "10.0.0.2"}, "public": {Ip: "203.0.113.9", Type: onboardingv1.Address_TYPE_INTERNET}} {
		b := serving(t)
		b.Enrollment.Spec.Identity = taskIdentity()
		b.Enrollment.Spec.Cloud = &onboarding.CloudFacts{LookedUp: true, Addresses: []registration.Address{{IP: "10.0.0.1", Type: registration.ReachVPC}}}
		b.pass()
		if b.last.Refusal != nil {
			t.Fatalf("the task's own address is refused: %v", b.last.Refusal)
		}
		b.Link.State.Addresses, b.Link.State.ConnectedOver = append([]*onboardingv1.Address{claim}, b.Link.State.GetAddresses()...), claim.GetType()
		if writes := b.pass(); len(writes) > 0 || b.last.Refusal.GetReason() != onboardingv1.Refusal_REASON_PROOF_FORGED {
			t.Errorf("another's %s address gave the writes %v and the refusal %v", name, writes, b.last.Refusal)
		}
	}
}

func TestTaskRunsATransparentGroupInExplicitMode(t *testing.T) {
	group := serving(t).Settings.Template
	settings := Settings{Template: group, Proven: group}
	settings.leaveOutCapture()
	want := group.For(boot.Host{}).GetSidecar()
	for _, template := range []*boot.Template{settings.Template, settings.Proven} {
		got := template.For(boot.Host{}).GetSidecar()
		if got.GetMode() != onboardingv1.Mode_MODE_EXPLICIT || got.GetEnvironment()["ISTIO_META_INTERCEPTION_MODE"] != "NONE" || got.GetGeneration() != want.GetGeneration() {
			t.Errorf("a task gets %v, in generation %s", got, want.GetGeneration())
		}
	}
	if want.GetMode() != onboardingv1.Mode_MODE_TRANSPARENT {
		t.Errorf("the group's VMs are in %s", want.GetMode())
	}
}

func TestCordonOfAnEndedTaskIsNotKept(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		spec      onboarding.EnrollmentSpec
		forgotten bool
	}{
		"a cordoned task": {onboarding.EnrollmentSpec{Identity: taskIdentity(), Cordoned: true}, true},
		"an evicted task": {onboarding.EnrollmentSpec{Identity: taskIdentity(), Evicted: true}, false},
		"a cordoned VM":   {onboarding.EnrollmentSpec{Cordoned: true}, false},
	} {
		c.spec.Ephemeral, c.spec.AbsentSince = true, &metav1.Time{Time: now.Add(-time.Hour)}
		if got := (Retention{EphemeralHosts: time.Hour}).forgets(&c.spec, now); got != c.forgotten {
			t.Errorf("%s is forgotten: %t", name, got)
		}
	}
}
