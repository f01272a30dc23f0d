package checkup

import (
	"context"
	"slices"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/admit"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
)

// checkHosts names the cloud hosts that are admitted by facts that are, or may be, out of date. It asks no cloud: the plane has.
func (c *checker) checkHosts(ctx context.Context) {
	var all onboarding.EnrollmentList
	if err := c.cluster.List(ctx, &all, client.InNamespace(c.Namespace)); err != nil && !meta.IsNoMatchError(err) {
		c.add(TopicHosts, "", Warning, "not tried, since the enrollments cannot be listed: %v", err)
	}
	current, unchecked := 0, 0
	for i := range all.Items {
		spec, name := &all.Items[i].Spec, enroll.HostKey(&all.Items[i]).String()
		// An absent host is judged by its new facts when it returns.
		if spec.Cloud == nil || spec.Evicted || spec.Dismissed || spec.AbsentSince != nil {
			continue
		}
		if failure := spec.LookUpFailure; failure != nil {
			c.add(TopicHosts, name, Warning, "its look-ups have failed since %s, so policy judges it by old facts: %s",
				failure.Since.UTC().Format(time.RFC3339), failure.Message)
		}
		switch {
		case spec.Corrected != nil && !c.admitsCorrected(ctx, name, spec), spec.LookUpFailure != nil:
		case spec.FollowsCloud || spec.Corrected != nil:
			current++
		default:
			unchecked++
		}
	}
	if unchecked > 0 {
		c.add(TopicHosts, "", Warning, "cloud hosts that have not been looked up since the plane's upgrade: %d; check again after --cloud-recheck", unchecked)
	}
	if current > 0 {
		c.add(TopicHosts, "", OK, "cloud hosts that policy judges by what their cloud last said: %d", current)
	}
}

// admitsCorrected warns unless today's policy admits a host by its corrected facts.
func (c *checker) admitsCorrected(ctx context.Context, name string, spec *onboarding.EnrollmentSpec) bool {
	at := slices.IndexFunc(c.groups, func(g *networkingv1.WorkloadGroup) bool { return g.Namespace == spec.Namespace && g.Name == spec.Group })
	if at < 0 {
		c.add(TopicHosts, name, Warning, "its cloud's facts have changed, and its group is not there to judge them")
		return false
	}
	// The plane's identity configuration is in its pod, and a host that it does not trust is removed anyway.
	admitter := admit.New(c.cluster, admit.Options{Trusts: func(registration.Identity) bool { return true }})
	decision, err := admitter.Admit(ctx, c.groups[at], admit.Host{Identity: spec.Corrected.Identity, Cloud: spec.Corrected.Cloud})
	if err != nil {
		c.add(TopicHosts, name, Warning, "its cloud's facts have changed, and cannot be judged: %v", err)
	} else if !decision.Admitted {
		c.add(TopicHosts, name, Warning,
			"it is admitted only by old facts, and will be refused after its next stop: %s; change the policy, or run `onboarding-plane evict %s`",
			decision.Reason, name)
	}
	return decision.Admitted
}
