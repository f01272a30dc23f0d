// Package cluster runs a real Kubernetes control plane, and istiod on it, on
// loopback. There are no nodes, so no pod ever runs.
package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/go-logr/logr"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	security "istio.io/client-go/pkg/apis/security/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	builtin "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// Options says what a cluster has besides etcd and the API server.
type Options struct {
	// GarbageCollector runs the controller manager, without which deletion
	// does not cascade and a namespace never goes.
	GarbageCollector bool
	// NoCRDs leaves out Istio's definitions and ours.
	NoCRDs bool
	// Kinds adds to the client's scheme, which has Kubernetes' kinds, Istio's
	// networking and security v1, and packages onboarding and registration.
	Kinds []func(*runtime.Scheme) error
}

// Cluster is a running control plane. Each part keeps its ports and its data
// when it is started again.
type Cluster struct {
	// Client, Config and the file Kubeconfig are an administrator's.
	Client     client.WithWatch
	Config     *rest.Config
	Kubeconfig string

	Group                              *process.Group
	Etcd, APIServer, ControllerManager *process.Process
}

// Unless it is given a logger, controller-runtime prints a stack trace. Setting one is not safe beside other goroutines.
func init() { log.SetLogger(logr.Discard()) }

// Start returns a cluster that is ready for use. ctx bounds only the start.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	group, err := process.NewGroup(ctx)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Group: group}
	if err := c.start(ctx, options); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// ForTest starts a cluster that ends with the test.
func ForTest(t testing.TB, options Options) *Cluster {
	t.Helper()
	c, err := Start(t.Context(), options)
	programs.Check(t, err)
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

// Close ends the cluster and removes its data.
func (c *Cluster) Close() error { return c.Group.Close() }

func (c *Cluster) start(ctx context.Context, options Options) error {
	store, err := c.startEtcd(ctx)
	if err != nil {
		return err
	}
	if err := c.startAPIServer(ctx, store); err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(builtin.AddToScheme, apiextensions.AddToScheme,
		networking.AddToScheme, security.AddToScheme, onboarding.AddToScheme, registration.AddToScheme)
	kinds.Register(options.Kinds...)
	if err := kinds.AddToScheme(scheme); err != nil {
		return err
	}
	if c.Client, err = client.NewWithWatch(c.Config, client.Options{Scheme: scheme}); err != nil {
		return err
	}
	if !options.NoCRDs {
		if err := c.installCRDs(ctx); err != nil {
			return err
		}
	}
	if !options.GarbageCollector {
		return nil
	}
	// It starts after the CRDs because it looks for new kinds only every 30 s.
	c.ControllerManager, err = c.run(ctx, process.Spec{Name: "kube-controller-manager"}, "kube-controller-manager",
		"--kubeconfig", c.Kubeconfig, "--controllers", "garbagecollector,namespace", "--leader-elect=false", "--secure-port=0")
	return err
}

// run finds a program and starts it with the rest of spec.
func (c *Cluster) run(ctx context.Context, spec process.Spec, program string, args ...string) (*process.Process, error) {
	path, err := programs.Find(ctx, program)
	if err != nil {
		return nil, err
	}
	spec.Command = append([]string{path}, args...)
	return c.Group.Start(ctx, spec)
}

func (c *Cluster) startEtcd(ctx context.Context) (url string, err error) {
	clients, clientsErr := c.Group.Address()
	peers, peersErr := c.Group.Address()
	if err := errors.Join(clientsErr, peersErr); err != nil {
		return "", err
	}
	url = "http://" + clients
	c.Etcd, err = c.run(ctx, process.Spec{Name: "etcd", Ready: process.Answers(http.DefaultClient, url+"/health")}, "etcd",
		"--data-dir", "etcd", "--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", "http://"+peers)
	return url, err
}

func (c *Cluster) startAPIServer(ctx context.Context, store string) error {
	port, err := c.Group.Port()
	if err != nil {
		return err
	}
	servingCert, servingKey, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	c.Config = &rest.Config{
		Host: "https://127.0.0.1:" + strconv.Itoa(port), BearerToken: rand.Text(), QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: servingCert}, WarningHandler: rest.NoWarnings{},
	}
	for name, content := range map[string][]byte{
		"serving.crt": servingCert, "serving.key": servingKey, "signing.key": signingKey,
		"tokens.csv": []byte(c.Config.BearerToken + ",admin,admin,system:masters\n"),
	} {
		if err := os.WriteFile(filepath.Join(c.Group.Dir, name), content, 0o600); err != nil {
			return err
		}
	}
	if c.Kubeconfig, err = c.writeKubeconfig("admin", c.Config.BearerToken); err != nil {
		return err
	}
	admin, err := rest.HTTPClientFor(c.Config)
	if err != nil {
		return err
	}
	c.APIServer, err = c.run(ctx, process.Spec{Name: "kube-apiserver", Ready: process.Answers(admin, c.Config.Host+"/readyz")}, "kube-apiserver",
		"--etcd-servers", store, "--bind-address", "127.0.0.1", "--secure-port", strconv.Itoa(port),
		"--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "10.96.0.0/16",
		"--tls-cert-file", "serving.crt", "--tls-private-key-file", "serving.key", "--token-auth-file", "tokens.csv",
		"--service-account-issuer", "https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file", "signing.key", "--service-account-signing-key-file", "signing.key",
		"--authorization-mode", "RBAC", "--shutdown-watch-termination-grace-period", "1s",
		// The strictest clusters check who may set an owner reference.
		"--enable-admission-plugins", "OwnerReferencesPermissionEnforcement")
	return err
}

func (c *Cluster) writeKubeconfig(name, token string) (string, error) {
	config, err := clientcmd.Load(fmt.Appendf(nil, `
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: %q}}]
users: [{name: lab, user: {token: %q}}]`, c.Config.Host, token))
	if err != nil {
		return "", err
	}
	config.Clusters["lab"].CertificateAuthorityData = c.Config.CAData
	path := filepath.Join(c.Group.Dir, name+".kubeconfig")
	return path, clientcmd.WriteToFile(*config, path)
}
