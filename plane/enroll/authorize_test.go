package enroll

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mesh.internal/onboarding/plane/admit"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestWhatAnEnrolledHostMayDo(t *testing.T) {
	now := time.Unix(1e9, 0)
	longGone := func(f *facts) {
		f.registered, f.enrollment.Spec.AbsentSince = false, &metav1.Time{Time: now.Add(-2 * time.Hour)}
	}
	for name, test := range map[string]struct {
		change func(*facts)
		// want is the refusal of a link, that of a tunnel, and the objection.
		want string
	}{
		"in good order":            {func(*facts) {}, "- - -"},
		"evicted":                  {func(f *facts) { f.enrollment.Spec.Evicted = true }, "EVICTED EVICTED -"},
		"no longer trusted":        {func(f *facts) { f.trusted = false }, "UNTRUSTED_SOURCE UNTRUSTED_SOURCE UNTRUSTED_SOURCE"},
		"of an unknown kind":       {func(f *facts) { f.enrollment.Spec.Identity.GCP = nil }, "UNTRUSTED_SOURCE UNTRUSTED_SOURCE UNTRUSTED_SOURCE"},
		"with no group":            {func(f *facts) { f.decision = nil }, "GROUP_MISSING - -"},
		"in its grace period":      {func(f *facts) { f.decision.Admitted = false }, "- - NOT_ADMITTED"},
		"out of policy and absent": {func(f *facts) { f.decision.Admitted, f.registered = false, false }, "NOT_ADMITTED NOT_ADMITTED NOT_ADMITTED"},
		"undecided and absent":     {func(f *facts) { f.decision, f.registered = &admit.Decision{Undecided: true}, false }, "NOT_ADMITTED - -"},
		"dismissed":                {func(f *facts) { f.decision.Admitted, f.enrollment.Spec.Dismissed = false, true }, "ADMISSION_ENDED ADMISSION_ENDED NOT_ADMITTED"},
		"admitted again":           {func(f *facts) { f.enrollment.Spec.Dismissed = true }, "- ADMISSION_ENDED -"},
		"long without a proof":     {longGone, "- UNAVAILABLE -"},
		"whose key is its proof": {func(f *facts) {
			longGone(f)
			f.enrollment.Spec.Identity = registration.Identity{JoinToken: new(registration.JoinTokenIdentity)}
		}, "- - -"},
	} {
		f := facts{enrollment: new(onboarding.Enrollment), trusted: true, registered: true, decision: &admit.Decision{Admitted: true}, now: now}
		f.enrollment.Spec.Identity.GCP = new(registration.GCPIdentity)
		test.change(&f)
		a := authorize(f)
		got := fmt.Sprint(a.Link.GetReason(), a.Stream.GetReason(), a.Objection.GetReason())
		got = strings.NewReplacer("REASON_UNSPECIFIED", "-", "REASON_", "").Replace(got)
		if got != test.want {
			t.Errorf("a host that is %s: got %s, want %s", name, got, test.want)
		}
	}
}
