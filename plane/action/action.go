// Package action carries out what an operator does to a host. The plane runs it for
// a team's request, and an administrator's command runs it directly, with the plane down too.
package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/audit"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
)

// workers bounds the calls to the API server.
const workers = 16

// Run is one action of one operator.
type Run struct {
	onboarding.Action
	// Cluster has no cache, and By is the operator.
	Cluster client.Client
	By      string
	// Request is nil for an administrator's command, which has every right.
	Request *onboarding.HostRequest
}

// Target is a host, and the key of its enrollment, which is empty if it has none.
type Target struct{ Host, Enrollment types.NamespacedName }

// On carries the action out on each host. A failure on one keeps it from no other.
func (r Run) On(ctx context.Context, targets []Target) []onboarding.Result {
	results := make([]onboarding.Result, len(targets))
	var group errgroup.Group
	group.SetLimit(workers)
	for i, target := range targets {
		group.Go(func() error {
			act := r.onOne
			if r.WholeHost {
				act = r.onWholeHost
			}
			outcome, err := act(ctx, target)
			result := onboarding.Result{Host: target.Host.Name, Outcome: outcome}
			if err != nil {
				result.Outcome, result.Error = "", fmt.Sprintf("%.1000s", err)
			}
			results[i] = result
			return nil
		})
	}
	_ = group.Wait()
	return results
}

func (r Run) onOne(ctx context.Context, target Target) (outcome string, err error) {
	err = retry.RetryOnConflict(wait.Backoff{Steps: 8, Duration: 10 * time.Millisecond, Factor: 2}, func() (err error) {
		outcome, err = r.on(ctx, target)
		return err
	})
	return outcome, err
}

// host is what an action reads. record is nil for an absent host.
type host struct {
	name       types.NamespacedName
	enrollment *onboarding.Enrollment
	record     *registration.WorkloadAutoRegistration
}

func (h host) healthy() bool {
	return h.record != nil && h.record.Status.Condition(registration.ConditionHealthy).Status == metav1.ConditionTrue
}

func (h host) connected() bool {
	return h.record != nil && h.record.Status.ActiveAgentConnection != nil
}

func (r Run) read(ctx context.Context, target Target) (h host, err error) {
	h.name = target.Host
	if target.Enrollment.Name != "" {
		if h.enrollment, err = kube.Get[onboarding.Enrollment](ctx, r.Cluster, target.Enrollment); err != nil {
			return h, err
		}
	}
	// The enrollment may have moved to another namespace since it was looked up.
	if h.enrollment == nil || enroll.HostKey(h.enrollment) != target.Host {
		return h, fmt.Errorf("%s is not enrolled; see `onboarding-plane hosts`", target.Host)
	}
	h.record, err = kube.Get[registration.WorkloadAutoRegistration](ctx, r.Cluster, target.Host)
	return h, err
}

func (r Run) on(ctx context.Context, target Target) (outcome string, err error) {
	h, err := r.read(ctx, target)
	if err != nil {
		return "", err
	}
	spec := h.enrollment.Spec.DeepCopy()
	switch r.Verb {
	case onboarding.VerbCordon:
		outcome = "is cordoned. Its sidecar keeps running."
		waits := r.Queued && h.healthy() && !spec.Cordoned
		spec.Cordoned, spec.CordonQueued = !waits, waits
		if waits {
			outcome = "will be cordoned when the group's disruption budget allows. See `onboarding-plane hosts`."
		}
	case onboarding.VerbUncordon:
		spec.Cordoned, spec.CordonQueued, outcome = false, false, "is uncordoned. A cordon that was set on the host itself stays."
	case onboarding.VerbEvict:
		spec.Evicted, outcome = true, "is evicted. Its certificate stays valid until it expires."
		spec.WholeHostEvicted = spec.WholeHostEvicted || r.WholeHost && spec.Workload != ""
	case onboarding.VerbReadmit:
		if spec.WholeHostEvicted && !r.WholeHost {
			return "", fmt.Errorf("%s was evicted with its whole host; pass --whole-host", h.name)
		}
		spec.Evicted, spec.WholeHostEvicted, outcome = false, false, "may return."
	case onboarding.VerbRestart:
		spec.Restart, outcome, err = r.Restart, "will get a new sidecar in its turn.", h.record.CheckReachable(h.name)
	case onboarding.VerbLabel:
		outcome, err = "is labelled.", r.label(ctx, h, &spec.ClusterLabels)
	case onboarding.VerbForget:
		return "is forgotten. It must join afresh.", r.forget(ctx, target, h)
	case onboarding.VerbReleaseBrake:
		return r.releaseBrake(ctx, h)
	default:
		err = fmt.Errorf("the plane does not know the action %.40q; upgrade it", r.Verb)
	}
	if spec.Evicted && (r.Verb == onboarding.VerbCordon || r.Verb == onboarding.VerbUncordon) {
		outcome = "is " + string(r.Verb) + "ed, and stays evicted."
	}
	if err != nil || equality.Semantic.DeepEqual(spec, &h.enrollment.Spec) {
		// A mistyped name or key must not read as a success.
		unchanged := map[onboarding.Verb]string{
			onboarding.VerbReadmit: "was not evicted.", onboarding.VerbLabel: "is unchanged: it has those values already, and none of the labels to remove.",
		}
		return cmp.Or(unchanged[r.Verb], outcome), err
	}
	return outcome, r.write(ctx, h.enrollment, spec)
}

// write gives an enrollment a spec and the operator's stamp, by compare-and-swap.
func (r Run) write(ctx context.Context, enrollment *onboarding.Enrollment, spec *onboarding.EnrollmentSpec) error {
	if r.DryRun {
		return nil
	}
	restart, labelled := spec.Restart, len(spec.ClusterLabels.Set) > 0
	stamp := audit.Stamp{Action: string(r.Verb), By: r.By, Reason: r.Reason}
	if err := stamp.Patch(ctx, r.Cluster, enrollment, func() error { spec.DeepCopyInto(&enrollment.Spec); return nil }, client.MergeFromWithOptimisticLock{}); err != nil {
		return err
	}
	// An older definition drops the fields that it does not know.
	if enrollment.Spec.Restart != restart || labelled && len(enrollment.Spec.ClusterLabels.Set) == 0 {
		return errors.New("the plane is too old for that; upgrade its chart")
	}
	return nil
}

// releaseBrake has an outcome only for a host that is silent or out of policy.
func (r Run) releaseBrake(ctx context.Context, h host) (outcome string, err error) {
	if h.record == nil || h.connected() && h.enrollment.Spec.UnadmittedSince == nil {
		return "", nil
	}
	if err = r.write(ctx, h.enrollment, h.enrollment.Spec.DeepCopy()); err == nil && !r.DryRun {
		err = r.Cluster.Status().Patch(ctx, h.record, client.RawPatch(types.MergePatchType, []byte(`{"status":{"brakeReleased":true}}`)))
	}
	return "is released.", client.IgnoreNotFound(err)
}
