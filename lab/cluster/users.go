package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const clientCAFile = "clients.crt"

// clientCA issues the certificates of users.
type clientCA struct {
	root *x509.Certificate
	key  *ecdsa.PrivateKey
}

func (c *Cluster) makeClientCA() (err error) {
	if c.clients.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return err
	}
	if c.clients.root, err = cert.NewSelfSignedCACert(cert.Config{CommonName: "clients"}, c.clients.key); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(c.Group.Dir, clientCAFile), certificatePEM(c.clients.root.Raw), 0o600)
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der})
}

// KubeconfigOfUser returns a kubeconfig file with a client certificate, whose context has a namespace. The user has no right yet.
func (c *Cluster) KubeconfigOfUser(user, namespace string) (string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: user}, NotAfter: time.Now().AddDate(0, 1, 0), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, c.clients.root, key.Public(), c.clients.key)
	if err != nil {
		return "", err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return "", err
	}
	config, err := clientcmd.LoadFromFile(c.Kubeconfig)
	if err != nil {
		return "", err
	}
	config.Contexts["lab"].Namespace = namespace
	config.AuthInfos["lab"] = &api.AuthInfo{ClientCertificateData: certificatePEM(der), ClientKeyData: keyPEM}
	path := filepath.Join(c.Group.Dir, namespace+"."+user+".user.kubeconfig")
	return path, clientcmd.WriteToFile(*config, path)
}
