package enroll

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

func TestWhenAnIdentityMayMoveToANewKey(t *testing.T) {
	now, afterADay := time.Unix(1e9, 0), attest.Rebind{AfterAbsence: 24 * time.Hour}
	disk := func(id string) *onboarding.CloudFacts { return &onboarding.CloudFacts{BootDisk: id} }
	for name, c := range map[string]struct {
		rule    attest.Rebind
		was, is *onboarding.CloudFacts
		absent  time.Duration
		want    bool
	}{
		"with a new disk":                   {was: disk("a"), is: disk("b"), want: true},
		"with the same disk":                {was: disk("a"), is: disk("a")},
		"with a new disk, but never":        {rule: attest.Rebind{Policy: attest.RebindNever}, was: disk("a"), is: disk("b")},
		"with no disk on record":            {was: disk(""), is: disk("b")},
		"with no disk in the cloud's reply": {was: disk("a"), is: disk("")},
		"with no cloud":                     {},
		"long absent, by default":           {absent: 1000 * time.Hour},
		"absent for as long as is set":      {rule: afterADay, absent: 24 * time.Hour, want: true},
		"absent for less":                   {rule: afterADay, absent: 23 * time.Hour},
		"not absent":                        {rule: afterADay},
	} {
		bound := &onboarding.EnrollmentSpec{Cloud: c.was}
		if c.absent > 0 {
			bound.AbsentSince = &metav1.Time{Time: now.Add(-c.absent)}
		}
		if got := mayRebind(c.rule, bound, c.is, now); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
