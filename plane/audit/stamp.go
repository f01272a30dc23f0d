// Package audit records who did what to hosts, tokens and rollouts. A write carries a
// stamp with its author, whom the chart's admission policy verifies, and the leader logs each stamp.
package audit

import (
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The chart's admission policy names these too.
const (
	actionAnnotation = "onboarding.mesh.internal/last-action"
	byAnnotation     = "onboarding.mesh.internal/last-action-by"
	atAnnotation     = "onboarding.mesh.internal/last-action-at"
	reasonAnnotation = "onboarding.mesh.internal/last-action-reason"
)

// Stamp says who made a write, and why.
type Stamp struct{ Action, By, Reason string }

// Whoami returns the name by which the API server knows a client, whatever its credentials are.
func Whoami(ctx context.Context, cluster client.Writer) (string, error) {
	user, err := User(ctx, cluster)
	return user.Username, err
}

// User returns all that the API server knows of a client.
func User(ctx context.Context, cluster client.Writer) (authenticationv1.UserInfo, error) {
	review := new(authenticationv1.SelfSubjectReview)
	if err := cluster.Create(ctx, review); err != nil {
		return authenticationv1.UserInfo{}, fmt.Errorf("cannot ask the API server who you are: %w", err)
	}
	return review.Status.UserInfo, nil
}

// Put stamps an object that is about to be written.
func (s Stamp) Put(object client.Object) {
	notes := object.GetAnnotations()
	if notes == nil {
		notes = map[string]string{}
	}
	notes[actionAnnotation], notes[byAnnotation], notes[reasonAnnotation] = s.Action, s.By, s.Reason
	notes[atAnnotation] = time.Now().UTC().Format(time.RFC3339Nano)
	object.SetAnnotations(notes)
}

// Patch writes an edit of an object with a stamp, which has the client's own name unless it has another.
func (s Stamp) Patch(ctx context.Context, cluster client.Writer, object client.Object, edit func() error, options ...client.MergeFromOption) (err error) {
	if s.By == "" {
		if s.By, err = Whoami(ctx, cluster); err != nil {
			return err
		}
	}
	before, _ := object.DeepCopyObject().(client.Object)
	if err := edit(); err != nil {
		return err
	}
	s.Put(object)
	return cluster.Patch(ctx, object, client.MergeFromWithOptions(before, options...))
}

func stampOf(object client.Object) Stamp {
	notes := object.GetAnnotations()
	return Stamp{Action: notes[actionAnnotation], By: notes[byAnnotation], Reason: notes[reasonAnnotation]}
}

// newStamp returns the stamp of the write between two versions of an object. It is empty for one that had none.
func newStamp(was, is client.Object) Stamp {
	// The admission policy lets anybody remove the time, which must not bring back the last author's stamp.
	if at := is.GetAnnotations()[atAnnotation]; at == "" || at == was.GetAnnotations()[atAnnotation] {
		return Stamp{}
	}
	return stampOf(is)
}
