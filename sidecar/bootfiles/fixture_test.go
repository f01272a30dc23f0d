package bootfiles

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net/url"
	"os"
	"testing"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/sidecar/account"
)

const year = 365 * 24 * time.Hour

// mesh is a CA, and the boot config of a sidecar that trusts it.
type mesh struct {
	t      *testing.T
	root   *x509.Certificate
	key    ed25519.PrivateKey
	config *onboardingv1.BootConfig
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func newMesh(t *testing.T) mesh {
	public, key, err := ed25519.GenerateKey(nil)
	programs.Check(t, err)
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotBefore: time.Now().Add(-year), NotAfter: time.Now().Add(year), IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, root, root, public, key)
	programs.Check(t, err)
	return mesh{t, root, key, &onboardingv1.BootConfig{MeshRoots: encode("CERTIFICATE", der), Sidecar: &onboardingv1.Sidecar{
		Mode: onboardingv1.Mode_MODE_TRANSPARENT, Name: "vm", Namespace: "shop", ServiceAccount: "web", Address: "10.0.0.1",
		TrustDomain: "cluster.local", ClusterDomain: "cluster.local", IstiodName: "istiod.istio-system.svc", ProxyConfig: "{}",
	}}}
}

func (m mesh) newFiles() Files {
	return New(m.t.TempDir(), Local{StatusPort: 15020, AdminPort: 15000}, account.Account{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())})
}

func (m mesh) prepare(f Files) Files {
	m.t.Helper()
	programs.Check(m.t, f.Prepare(m.config))
	return f
}

// issue stores a certificate as pilot-agent does. It lasts for a day, which ends after a time.
func (m mesh) issue(f Files, serviceAccount string, left time.Duration) {
	m.t.Helper()
	public, key, err := ed25519.GenerateKey(nil)
	programs.Check(m.t, err)
	end := time.Now().Add(left)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		NotBefore: end.Add(-24 * time.Hour), NotAfter: end, URIs: []*url.URL{{Scheme: "spiffe", Host: "cluster.local", Path: "/ns/shop/sa/" + serviceAccount}},
	}, m.root, public, m.key)
	programs.Check(m.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	programs.Check(m.t, errors.Join(err, f.writeOutput(chainName, encode("CERTIFICATE", der)), f.writeOutput(keyName, encode("PRIVATE KEY", keyDER))))
}
