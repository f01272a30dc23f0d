package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// Await waits until an action has had its effect on each host, and reports on each when it has or has failed.
// It returns the hosts for which it was still waiting.
func (f Fleet) Await(ctx context.Context, hosts []Host, act onboarding.Action, report func(Host, error)) (waiting []Host, err error) {
	var filter Filter
	if !slices.ContainsFunc(hosts, func(h Host) bool { return h.Namespace != hosts[0].Namespace }) && len(hosts) > 0 {
		filter.Namespace = hosts[0].Namespace
	}
	waiting = slices.Clone(hosts)
	for len(waiting) > 0 {
		began := time.Now()
		listed, err := f.Hosts(ctx, filter)
		if err != nil {
			return waiting, cmp.Or(context.Cause(ctx), err)
		}
		now := map[types.NamespacedName]Host{}
		for _, host := range listed {
			now[host.Key()] = host
		}
		waiting = slices.DeleteFunc(waiting, func(host Host) bool {
			current, enrolled := now[host.Key()]
			done, failure := progress(current, enrolled, act)
			if done {
				report(host, failure)
			}
			return done
		})
		// A large fleet takes long to list, and is asked less often.
		if len(waiting) > 0 && !backoff.Sleep(ctx, max(250*time.Millisecond, 2*time.Since(began))) {
			return waiting, context.Cause(ctx)
		}
	}
	return nil, nil
}

// AwaitCallers waits for as long as a withdrawal takes to reach every caller.
func (f Fleet) AwaitCallers(ctx context.Context, namespace string) error {
	plane, err := f.advertisement(ctx, namespace)
	if err == nil && !backoff.Sleep(ctx, plane.PropagationDelay) {
		return context.Cause(ctx)
	}
	return err
}

// progress reports whether an action is over on a host, and how it failed if it did.
func progress(h Host, enrolled bool, act onboarding.Action) (done bool, failure error) {
	switch {
	// A team does not see a host between its registration and its AbsentHost either.
	case !enrolled && act.Verb == onboarding.VerbRestart:
		return true, errors.New("it has gone away")
	case act.Verb == onboarding.VerbForget:
		return !enrolled, nil
	case !enrolled:
		return true, nil
	}
	switch act.Verb {
	case onboarding.VerbCordon:
		return h.enrollment.Spec.Cordoned && !h.Healthy, nil
	case onboarding.VerbUncordon, onboarding.VerbReadmit:
		if spec := &h.enrollment.Spec; act.Verb == onboarding.VerbUncordon && spec.Evicted {
			return true, errors.New("it gets no traffic while it is evicted; readmit it")
		} else if act.Verb == onboarding.VerbReadmit && spec.Cordoned {
			return true, errors.New("it gets no traffic while it is cordoned; uncordon it")
		}
		return h.Healthy, nil
	case onboarding.VerbEvict:
		return h.record == nil, nil
	case onboarding.VerbLabel:
		for key, value := range act.Labels {
			if has, set := h.Labels[key]; !set || has != value {
				return false, nil
			}
		}
		return !slices.ContainsFunc(act.RemoveLabels, func(key string) bool { _, set := h.Labels[key]; return set }), nil
	case onboarding.VerbRestart:
		return restartProgress(h, act.Restart)
	default:
		return true, nil
	}
}

func restartProgress(h Host, name string) (done bool, failure error) {
	if h.record == nil {
		return true, errors.New("it has gone away, and gets a new sidecar when it returns")
	}
	switch sidecar := h.record.Status.Sidecar; name {
	case sidecar.FailedRestart:
		return true, fmt.Errorf("the host has undone it: %s", sidecar.RestartProblem)
	case sidecar.Restart:
		// The host keeps its turn until the new sidecar has passed its trial.
		return sidecar.OwnChange == "" && !sidecar.OnTrial, nil
	}
	return false, nil
}
