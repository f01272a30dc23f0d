package token

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"mesh.internal/onboarding/api/jointoken"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/kube"
)

// declared is a cluster with one declared token.
type declared struct {
	t *testing.T
	client.Client
	issuer     *Issuer
	key        client.ObjectKey
	patchFails bool
}

func newDeclared(t *testing.T, edit func(*onboarding.JoinTokenSpec)) *declared {
	d, scheme := &declared{t: t, key: client.ObjectKey{Namespace: "shop", Name: "ledger"}}, runtime.NewScheme()
	programs.Check(t, errors.Join(corev1.AddToScheme(scheme), onboarding.AddToScheme(scheme)))
	record := &onboarding.JoinToken{
		ObjectMeta: metav1.ObjectMeta{Namespace: d.key.Namespace, Name: d.key.Name},
		Spec:       onboarding.JoinTokenSpec{Group: "ledger", SecretName: d.key.Name, Uses: 1, ExpiresAt: metav1.NewTime(time.Now().Add(time.Hour))},
	}
	edit(&record.Spec)
	d.Client = fake.NewClientBuilder().WithScheme(scheme).WithObjects(record).WithStatusSubresource(record).WithInterceptorFuncs(interceptor.Funcs{
		Patch: func(ctx context.Context, c client.WithWatch, object client.Object, patch client.Patch, options ...client.PatchOption) error {
			if d.patchFails {
				return errors.New("a webhook is down")
			}
			return c.Patch(ctx, object, patch, options...)
		},
	}).Build()
	d.restartPlane()
	return d
}

func (d *declared) restartPlane() {
	d.issuer = &Issuer{Cluster: kube.Cluster{Client: d.Client, Live: d.Client}, Advertisement: func() authority.Advertisement { return authority.Advertisement{Endpoint: "plane:443"} }}
}

// expect runs the issuer, and takes a part of the token's problem, or "" for none. A usable token must be the one in the Secret.
func (d *declared) expect(state State, problem string) {
	d.t.Helper()
	result, err := d.issuer.seeTo(d.t.Context(), d.key)
	var record onboarding.JoinToken
	programs.Check(d.t, errors.Join(err, d.Get(d.t.Context(), d.key, &record)))
	got := record.Status.Problem
	if StateOf(&record, time.Now()) != state || !strings.Contains(got, problem) || (got == "") != (problem == "") || (result.RequeueAfter > 0) != (state == Pending) {
		d.t.Fatalf("want %s and %q, and got %+v and %+v", state, problem, record, result)
	}
	secret, err := kube.Get[corev1.Secret](d.t.Context(), d, d.key)
	programs.Check(d.t, err)
	if state == Usable {
		content, err := jointoken.Parse(string(secret.Data["token"]))
		if err != nil || hash(content.GetSecret()) != record.Spec.SecretHash {
			d.t.Errorf("the Secret does not hold the token: %v", err)
		}
	} else if state != Pending && secret != nil {
		d.t.Errorf("a token that is %s has got a Secret", state)
	}
}

func TestTokenThatCannotEnrollGetsNoSecret(t *testing.T) {
	newDeclared(t, func(s *onboarding.JoinTokenSpec) { s.Revoked = true }).expect(Revoked, "")
	newDeclared(t, func(s *onboarding.JoinTokenSpec) { s.ExpiresAt = metav1.Unix(1, 0) }).expect(Expired, "set a later expiresAt")
}

func TestSecretStaysGoodWhileItsHashCannotBeStored(t *testing.T) {
	d := newDeclared(t, func(*onboarding.JoinTokenSpec) {})
	d.patchFails = true
	d.expect(Pending, "a webhook is down")
	d.expect(Pending, "a webhook is down")
	d.patchFails = false
	d.expect(Usable, "")
	d.expect(Usable, "")
}

func TestPlaneThatDiesWhileIssuingNamesTheFix(t *testing.T) {
	d := newDeclared(t, func(*onboarding.JoinTokenSpec) {})
	d.patchFails = true
	d.expect(Pending, "does not work yet")
	d.patchFails = false
	d.restartPlane()
	d.expect(Pending, "delete it")
	programs.Check(t, d.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: d.key.Namespace, Name: d.key.Name}}))
	d.expect(Usable, "")
}
