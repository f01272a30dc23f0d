package action

import (
	"context"
	"errors"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll"
)

// CheckRights returns an error unless whoever made a request could make one in the namespace of each of some workloads.
// It names none of them, since a team must learn nothing of another's.
func CheckRights(ctx context.Context, cluster client.Writer, request *onboarding.HostRequest, workloads []onboarding.Enrollment) error {
	allowed := map[string]bool{request.Namespace: true}
	for i := range workloads {
		namespace := workloads[i].Spec.Namespace
		if details := request.Spec.RequesterDetails; details != nil && !allowed[namespace] {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: request.Spec.Requester, UID: details.UID, Groups: details.Groups, Extra: map[string]authorizationv1.ExtraValue{},
				ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace,
					Verb: "create", Group: onboarding.GroupVersion().Group, Resource: "hostrequests"},
			}}
			for key, values := range details.Extra {
				review.Spec.Extra[key] = values
			}
			if err := cluster.Create(ctx, review); err != nil {
				return fmt.Errorf("cannot check your rights: %w", err)
			}
			allowed[namespace] = review.Status.Allowed
		}
		if !allowed[namespace] {
			return errors.New("it has a workload in a namespace in which you lack the operator role")
		}
	}
	return nil
}

// onWholeHost acts on each workload of a target's machine, and returns the target's own outcome with a count of the others.
func (r Run) onWholeHost(ctx context.Context, target Target) (outcome string, err error) {
	h, err := r.read(ctx, target)
	if err != nil {
		return "", err
	}
	done := map[string]bool{}
	// A workload that joins meanwhile shows in the next list.
	for before := -1; before != len(done); {
		before = len(done)
		workloads, err := enroll.Workloads(ctx, r.Cluster, h.enrollment)
		if err == nil && r.Request != nil {
			err = CheckRights(ctx, r.Cluster, r.Request, workloads)
		}
		if err != nil {
			return "", fmt.Errorf("cannot act on the whole host: %w; leave out --whole-host to act on this workload alone", err)
		}
		var failures []error
		for i := range workloads {
			if each := &workloads[i]; !done[each.Name] {
				done[each.Name] = true
				said, err := r.onOne(ctx, Target{Host: enroll.HostKey(each), Enrollment: client.ObjectKeyFromObject(each)})
				failures = append(failures, err)
				if each.Name == h.enrollment.Name {
					outcome = said
				}
			}
		}
		if err := errors.Join(failures...); err != nil {
			return "", err
		}
	}
	if len(done) > 1 {
		outcome += fmt.Sprintf(" That goes for the host's %d other workload(s) too.", len(done)-1)
	}
	return outcome, nil
}
