package token

import (
	"net/netip"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

func TestAKeyCanResumeItsJoinOnlyForAWhileAndInRange(t *testing.T) {
	expiry, secret := time.Unix(1e9, 0), []byte("secret")
	record := &onboarding.JoinToken{
		Spec:   onboarding.JoinTokenSpec{Group: "web", SecretHash: hash(secret), Uses: 1, ExpiresAt: metav1.NewTime(expiry), AllowedRanges: []string{"10.0.0.0/8"}},
		Status: onboarding.JoinTokenStatus{Used: 1, RecentKeys: []string{"mine"}},
	}
	for _, test := range []struct {
		key, source string
		late        time.Duration
		want        onboardingv1.Refusal_Reason
	}{
		{"mine", "10.0.0.1", 59 * time.Minute, onboardingv1.Refusal_REASON_UNSPECIFIED},
		{"mine", "10.0.0.1", time.Hour, onboardingv1.Refusal_REASON_TOKEN_SPENT},
		{"mine", "192.0.2.1", -time.Minute, onboardingv1.Refusal_REASON_TOKEN_ADDRESS},
		{"other", "10.0.0.1", -time.Minute, onboardingv1.Refusal_REASON_TOKEN_SPENT},
	} {
		use := Use{Group: types.NamespacedName{Name: "web"}, Evidence: &onboardingv1.TokenEvidence{Secret: secret}, Key: test.key, Source: netip.MustParseAddr(test.source)}
		if got := judge(record, use, expiry.Add(test.late)); got.GetReason() != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestTokenThatKnowsNoRootOfThePlaneIsDead(t *testing.T) {
	now := time.Unix(1e9, 0)
	plane := authority.RootSet{Fingerprints: []string{"new"}, Made: now.Add(-time.Hour)}
	for _, test := range []struct {
		roots []string
		age   time.Duration
		want  State
	}{
		{[]string{"new", "old"}, 0, Usable}, {[]string{"old"}, 0, RootRetired}, {nil, time.Minute, Usable}, {nil, 2 * time.Hour, RootRetired},
	} {
		record := &onboarding.JoinToken{Spec: onboarding.JoinTokenSpec{SecretHash: hash(nil), Uses: 1, ExpiresAt: metav1.NewTime(now.Add(time.Hour)), Roots: test.roots}}
		record.CreationTimestamp.Time = now.Add(-test.age)
		if StateUnder(record, plane, now) != test.want {
			t.Errorf("%+v: got %s", test, StateUnder(record, plane, now))
		}
	}
}
