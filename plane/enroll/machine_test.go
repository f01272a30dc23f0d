package enroll

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

func TestJoinMustFitTheMachinesOtherEnrollments(t *testing.T) {
	type spec = onboarding.EnrollmentSpec
	const (
		admitted = onboardingv1.Refusal_REASON_UNSPECIFIED
		conflict = onboardingv1.Refusal_REASON_WORKLOAD_CONFLICT
		evicted  = onboardingv1.Refusal_REASON_EVICTED
		mismatch = onboardingv1.Refusal_REASON_KEY_MISMATCH
	)
	own, other := []byte("own"), []byte("other")
	for name, c := range map[string]struct {
		neighbour      spec
		copies         int
		whole, rebinds bool
		want           onboardingv1.Refusal_Reason
	}{
		"beside another workload":         {neighbour: spec{PublicKey: own, Workload: "a"}, want: admitted},
		"beside an evicted one":           {neighbour: spec{PublicKey: own, Workload: "a", Evicted: true}, want: admitted},
		"into the evicted one's group":    {neighbour: spec{PublicKey: own, Workload: "a", Evicted: true, Group: "ledger"}, want: evicted},
		"on a host evicted as a whole":    {neighbour: spec{PublicKey: own, Workload: "a", Evicted: true, WholeHostEvicted: true}, want: evicted},
		"after that, with a new disk":     {neighbour: spec{PublicKey: other, Workload: "a", WholeHostEvicted: true}, rebinds: true, want: evicted},
		"to shed a whole host's eviction": {neighbour: spec{PublicKey: own, Evicted: true}, want: evicted},
		"by a stolen proof":               {neighbour: spec{PublicKey: other, Workload: "a"}, want: mismatch},
		"by that of a whole host":         {neighbour: spec{PublicKey: other}, want: mismatch},
		"as a whole, by a stolen proof":   {neighbour: spec{PublicKey: other, Workload: "a"}, whole: true, want: mismatch},
		"with a new disk":                 {neighbour: spec{PublicKey: other, Workload: "a"}, rebinds: true, want: admitted},
		"beside a whole host":             {neighbour: spec{PublicKey: own}, want: conflict},
		"as a whole, beside a workload":   {neighbour: spec{PublicKey: own, Workload: "a"}, whole: true, want: conflict},
		"as a whole, as ever":             {neighbour: spec{PublicKey: own, Evicted: true}, whole: true, want: admitted},
		"into a group that it has":        {neighbour: spec{PublicKey: own, Workload: "a", Group: "ledger"}, want: conflict},
		"as the last that fits":           {neighbour: spec{PublicKey: own, Workload: "a"}, copies: onboardingv1.MaxWorkloads - 1, want: admitted},
		"as one too many":                 {neighbour: spec{PublicKey: own, Workload: "a"}, copies: onboardingv1.MaxWorkloads, want: conflict},
	} {
		join := Join{Key: own, Group: types.NamespacedName{Name: "ledger"}, Workload: "ledger"}
		if c.whole {
			join.Workload = ""
		}
		neighbours := make([]onboarding.Enrollment, max(c.copies, 1))
		for i := range neighbours {
			neighbours[i].Name, neighbours[i].Spec = fmt.Sprint(i), c.neighbour
		}
		if got := judgeNeighbours(neighbours, join, func(*spec) bool { return c.rebinds }); got.GetReason() != c.want {
			t.Errorf("a join %s gets %v, want %v", name, got, c.want)
		}
	}
}
