package token

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/install"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/replica"
)

// issueRetry stands in for a watch, since the plane may not read a team's Secrets.
const issueRetry = 5 * time.Second

// Issuer makes the Secret of each declared token, once, on the leader. It neither reads nor changes a Secret.
type Issuer struct {
	Cluster       kube.Cluster
	Replica       *replica.Replica
	Advertisement func() authority.Advertisement

	// unrecorded holds the tokens that have a Secret, and whose hash could not be stored. Only the controller's one worker uses it.
	unrecorded map[client.ObjectKey]*onboarding.JoinToken
}

// Setup adds the controller to a manager.
func (i *Issuer) Setup(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("tokens").For(&onboarding.JoinToken{}).
		WatchesRawSource(i.Replica.Elections(replica.Every(i.Cluster, new(onboarding.JoinTokenList)))).Complete(i)
}

// Reconcile sees to one token.
func (i *Issuer) Reconcile(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
	if !i.Replica.Leading() {
		return reconcile.Result{}, nil
	}
	return i.seeTo(ctx, key.NamespacedName)
}

func (i *Issuer) seeTo(ctx context.Context, key client.ObjectKey) (result reconcile.Result, err error) {
	record, err := kube.Get[onboarding.JoinToken](ctx, i.Cluster, key)
	// A cache could show as pending a token that has just been issued.
	if record != nil && record.Spec.SecretHash == "" {
		record, err = kube.Get[onboarding.JoinToken](ctx, i.Cluster.Live, key)
	}
	if err != nil {
		return result, err
	}
	if record == nil || record.DeletionTimestamp != nil {
		delete(i.unrecorded, key)
		return result, nil
	}
	problem := ""
	switch state := StateOf(record, time.Now()); {
	case state == Pending:
		if err := i.issue(ctx, record); err != nil {
			problem, result.RequeueAfter = err.Error(), issueRetry
		}
	case state == Expired && record.Spec.SecretHash == "":
		problem = "the token expired before it was issued; set a later expiresAt"
	}
	if problem == record.Status.Problem {
		return result, nil
	}
	before := client.MergeFrom(record.DeepCopy())
	record.Status.Problem = problem
	return result, client.IgnoreNotFound(i.Cluster.Status().Patch(ctx, record, before))
}

// issue stores the hash last, so that a token which counts as usable has had its Secret.
func (i *Issuer) issue(ctx context.Context, record *onboarding.JoinToken) error {
	key := client.ObjectKeyFromObject(record)
	made := i.unrecorded[key]
	if made == nil || made.UID != record.UID || made.Spec.Group != record.Spec.Group || made.Spec.SecretName != record.Spec.SecretName {
		made = record.DeepCopy()
		if err := i.makeSecret(ctx, made); err != nil {
			return err
		}
	}
	issued := record.DeepCopy()
	issued.Spec.SecretHash, issued.Spec.Roots = made.Spec.SecretHash, made.Spec.Roots
	if err := i.Cluster.Patch(ctx, issued, client.MergeFromWithOptions(record, client.MergeFromWithOptimisticLock{})); err != nil {
		if i.unrecorded == nil {
			i.unrecorded = map[client.ObjectKey]*onboarding.JoinToken{}
		}
		i.unrecorded[key] = made
		return fmt.Errorf("the token in Secret %s does not work yet, since its hash cannot be stored: %w", made.Spec.SecretName, err)
	}
	delete(i.unrecorded, key)
	return nil
}

func (i *Issuer) makeSecret(ctx context.Context, record *onboarding.JoinToken) error {
	plane := i.Advertisement()
	text, err := giveSecret(record, plane)
	userData, dataErr := install.UserData(install.Host{Endpoint: plane.Endpoint,
		TrustBundle: plane.TrustBundle, Namespace: record.Namespace, Group: record.Spec.Group, Token: text})
	if err = errors.Join(err, dataErr); err != nil {
		return err
	}
	owner := metav1.OwnerReference{APIVersion: onboarding.GroupVersion().String(), Kind: "JoinToken", Name: record.Name, UID: record.UID, Controller: new(true)}
	err = i.Cluster.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: record.Namespace, Name: record.Spec.SecretName, OwnerReferences: []metav1.OwnerReference{owner}},
		Immutable:  new(true), Data: map[string][]byte{"token": []byte(text), "user-data": userData},
	})
	switch {
	case apierrors.IsAlreadyExists(err):
		return fmt.Errorf("a Secret named %s exists already, and the plane never changes one; delete it, or give another secretName", record.Spec.SecretName)
	case err != nil:
		return fmt.Errorf("cannot make Secret %s: %w", record.Spec.SecretName, err)
	}
	return nil
}
