package authority

import (
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

const namespace, planeName = "plane", "plane.test"

func newCluster(t *testing.T) client.Client {
	scheme := runtime.NewScheme()
	programs.Check(t, errors.Join(corev1.AddToScheme(scheme), onboarding.AddToScheme(scheme)))
	return fake.NewClientBuilder().WithScheme(scheme).Build()
}

func open(t *testing.T, cluster client.Client) *Authority {
	t.Helper()
	a, err := Open(t.Context(), cluster, Options{Namespace: namespace, Names: []string{planeName}})
	programs.Check(t, err)
	return a
}

// trusts reports whether a host with some roots would accept the plane now.
func trusts(t *testing.T, bundle []byte, a *Authority) bool {
	t.Helper()
	known, err := roots.Parse(bundle)
	programs.Check(t, err)
	serving, err := a.Certificate(nil)
	programs.Check(t, err)
	chain, err := x509.ParseCertificates(slices.Concat(serving.Certificate...))
	programs.Check(t, err)
	_, err = chain[0].Verify(x509.VerifyOptions{DNSName: planeName, Roots: roots.Pool(known), Intermediates: roots.Pool(chain[1:])})
	return err == nil
}

func TestEveryEarlierRootWorksUntilItIsRetired(t *testing.T) {
	cluster := newCluster(t)
	a := open(t, cluster)
	if Retire(t.Context(), cluster, namespace) == nil {
		t.Error("the only root was retired")
	}
	known := [][]byte{a.TrustBundle()}
	for range 2 {
		programs.Check(t, errors.Join(Rotate(t.Context(), cluster, namespace), a.reload(t.Context(), cluster)))
		known = append(known, a.current.Load().issuer[keyCertificate])
	}
	expect := func(when string, advertised int, want ...bool) {
		got := []bool{trusts(t, known[0], a), trusts(t, known[1], a), trusts(t, known[2], a)}
		if count := len(roots.Fingerprints(a.TrustBundle())); count != advertised || !slices.Equal(got, want) {
			t.Errorf("%s the plane has %d roots, and hosts that know only the first, second or third trust it: %v", when, count, got)
		}
	}
	expect("after two rotations", 3, true, true, true)
	programs.Check(t, errors.Join(Retire(t.Context(), cluster, namespace), a.reload(t.Context(), cluster)))
	expect("after they are retired", 1, false, false, true)
}

func TestNoNewCAIsMadeOnceHostsHaveEnrolled(t *testing.T) {
	cluster := newCluster(t)
	bundle := open(t, cluster).TrustBundle()
	programs.Check(t, cluster.Create(t.Context(), &onboarding.Enrollment{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "vm"}}))
	if !trusts(t, bundle, open(t, cluster)) {
		t.Error("a restart changed the CA")
	}
	programs.Check(t, cluster.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: SecretName}}))
	if _, err := Open(t.Context(), cluster, Options{Namespace: namespace}); err == nil || !strings.Contains(err.Error(), "restore it from a backup") {
		t.Errorf("with the CA lost, the start gives %v", err)
	}
}

func TestDamagedCALeavesTheLastGoodCertificate(t *testing.T) {
	cluster := newCluster(t)
	a := open(t, cluster)
	bundle := a.TrustBundle()
	secret, err := readSecret(t.Context(), cluster, namespace)
	programs.Check(t, err)
	secret.Data[keyCertificate] = []byte("damaged")
	programs.Check(t, cluster.Update(t.Context(), secret))
	if err := a.reload(t.Context(), cluster); err == nil || !trusts(t, bundle, a) || !slices.Equal(a.TrustBundle(), bundle) {
		t.Errorf("the reload gave %v, and the roots %q", err, a.TrustBundle())
	}
}

func TestCertificateIsRenewedLongBeforeItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t)
		a := open(t, cluster)
		bundle := a.TrustBundle()
		for range 4 {
			time.Sleep(leafLifetime / 2)
			if !trusts(t, bundle, a) {
				t.Fatalf("the certificate is of no use at %s", time.Now())
			}
			programs.Check(t, a.reload(t.Context(), cluster))
		}
	})
}
