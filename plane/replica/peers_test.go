package replica

import (
	"log/slog"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhichReplicaMayStillHoldALink(t *testing.T) {
	r := New(nil, "", "plane", time.Minute, slog.New(slog.DiscardHandler))
	now := r.started
	r.observe(now, []coordinationv1.Lease{{
		ObjectMeta: metav1.ObjectMeta{ResourceVersion: "1"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("peer"), AcquireTime: &metav1.MicroTime{Time: now.Add(-time.Hour)}},
	}})
	for name, c := range map[string]struct {
		replica string
		age     time.Duration
		want    bool
	}{
		"this one":                           {"plane", 0, true},
		"this one, before its restart":       {"plane", time.Second, false},
		"another":                            {"peer", time.Hour, true},
		"another, before its restart":        {"peer", time.Hour + time.Second, false},
		"one that may be too new for a look": {"unknown", 29 * time.Second, true},
		"one that has no Lease":              {"unknown", 30 * time.Second, false},
	} {
		if got := r.MayHold(c.replica, now.Add(-c.age)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
