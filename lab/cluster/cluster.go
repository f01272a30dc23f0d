// Package cluster runs a real Kubernetes control plane, and istiod on it. It
// has no node, so no pod runs unless package podcluster adds one.
package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/go-logr/logr"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	networkingbeta "istio.io/client-go/pkg/apis/networking/v1beta1"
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
	// Network is where the cluster runs, if not on loopback.
	Network *Network
}

// Network is a network namespace in which pods can reach the API server.
type Network struct {
	// Group holds the cluster's processes and files.
	Group *process.Group
	// Enter goes before a command to run it there, and Dial connects from there.
	Enter []string
	Dial  func(ctx context.Context, network, address string) (net.Conn, error)
	// Address is the API server's. Its certificate is good for Names too.
	Address string
	Names   []string
}

// The files, in the group's directory, of the API server's keys. The certificate's file holds its root too.
const (
	ServingCertificate = "serving.crt"
	ServingKey         = "serving.key"
	SigningKey         = "signing.key"
)

// Cluster is a running control plane. Each part keeps its ports and its data
// when it is started again.
type Cluster struct {
	// Client, Config and the file Kubeconfig are an administrator's.
	Client     client.WithWatch
	Config     *rest.Config
	Kubeconfig string

	Group                              *process.Group
	Etcd, APIServer, ControllerManager *process.Process

	network Network
	clients clientCA
	// envoyPorts stand for Envoy's 15021 and 15090.
	envoyPorts [2]int
}

// Unless it is given a logger, controller-runtime prints a stack trace. Setting one is not safe beside other goroutines.
func init() { log.SetLogger(logr.Discard()) }

// Start returns a cluster that is ready for use. ctx bounds only the start.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	network := options.Network
	if network == nil {
		group, err := process.NewGroup(ctx)
		if err != nil {
			return nil, err
		}
		network = &Network{Group: group, Address: "127.0.0.1"}
	}
	c := &Cluster{Group: network.Group, network: *network}
	if err := c.start(ctx, options); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// ForTest starts a cluster that ends with the test.
func ForTest(t testing.TB, options Options) *Cluster {
	t.Helper()
	programs.NeedLab(t)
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
	for i := range c.envoyPorts {
		port, err := c.Group.Port()
		if err != nil {
			return err
		}
		c.envoyPorts[i] = port
	}
	store, err := c.startEtcd(ctx)
	if err != nil {
		return err
	}
	if err := c.startAPIServer(ctx, store); err != nil {
		return err
	}
	if c.Client, err = NewClient(c.Config, options.Kinds...); err != nil {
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
	c.ControllerManager, err = c.Run(ctx, process.Spec{Name: "kube-controller-manager"}, "kube-controller-manager",
		"--kubeconfig", c.Kubeconfig, "--controllers", "garbagecollector,namespace,clusterrole-aggregation", "--leader-elect=false", "--secure-port=0")
	return err
}

// Run finds a program and starts it on the cluster's network, with the rest of spec.
func (c *Cluster) Run(ctx context.Context, spec process.Spec, program string, args ...string) (*process.Process, error) {
	path, err := programs.Find(ctx, program)
	if err != nil {
		return nil, err
	}
	spec.Command = slices.Concat(c.network.Enter, []string{path}, args)
	return c.Group.Start(ctx, spec)
}

func (c *Cluster) startEtcd(ctx context.Context) (url string, err error) {
	clients, clientsErr := c.Group.Address()
	peers, peersErr := c.Group.Address()
	if err := errors.Join(clientsErr, peersErr); err != nil {
		return "", err
	}
	url = "http://" + clients
	web := &http.Client{Transport: &http.Transport{DialContext: c.network.Dial, DisableKeepAlives: true}}
	c.Etcd, err = c.Run(ctx, process.Spec{Name: "etcd", Ready: process.Answers(web, url+"/health")}, "etcd",
		"--data-dir", "etcd", "--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", "http://"+peers)
	return url, err
}

func (c *Cluster) startAPIServer(ctx context.Context, store string) error {
	port, err := c.Group.Port()
	if err != nil {
		return err
	}
	servingCert, servingKey, err := cert.GenerateSelfSignedCertKey(c.network.Address, []net.IP{net.IPv4(10, 96, 0, 1)}, c.network.Names)
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	c.Config = &rest.Config{
		Host: "https://" + net.JoinHostPort(c.network.Address, strconv.Itoa(port)), Dial: c.network.Dial, BearerToken: rand.Text(), QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: servingCert}, WarningHandler: rest.NoWarnings{},
	}
	for name, content := range map[string][]byte{
		ServingCertificate: servingCert, ServingKey: servingKey, SigningKey: signingKey,
		"tokens.csv": []byte(c.Config.BearerToken + ",admin,admin,system:masters\n"),
	} {
		if err := os.WriteFile(filepath.Join(c.Group.Dir, name), content, 0o600); err != nil {
			return err
		}
	}
	if c.Kubeconfig, err = c.writeKubeconfig("admin", c.Config.BearerToken); err != nil {
		return err
	}
	if err := c.makeClientCA(); err != nil {
		return err
	}
	admin, err := rest.HTTPClientFor(c.Config)
	if err != nil {
		return err
	}
	// The Service "kubernetes" can have no endpoint on loopback.
	endpoints := "lease"
	if c.network.Dial == nil {
		endpoints = "none"
	}
	c.APIServer, err = c.Run(ctx, process.Spec{Name: "kube-apiserver", Ready: process.Answers(admin, c.Config.Host+"/readyz")}, "kube-apiserver",
		"--etcd-servers", store, "--bind-address", c.network.Address, "--secure-port", strconv.Itoa(port),
		"--advertise-address", c.network.Address, "--endpoint-reconciler-type", endpoints, "--service-cluster-ip-range", "10.96.0.0/16",
		"--tls-cert-file", ServingCertificate, "--tls-private-key-file", ServingKey, "--token-auth-file", "tokens.csv", "--client-ca-file", clientCAFile,
		"--service-account-issuer", "https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file", SigningKey, "--service-account-signing-key-file", SigningKey,
		"--kubelet-preferred-address-types", "InternalIP", "--enable-aggregator-routing",
		"--authorization-mode", "RBAC", "--shutdown-watch-termination-grace-period", "1s",
		"--feature-gates", "ClusterTrustBundle=true", "--runtime-config", "certificates.k8s.io/v1beta1=true",
		// The strictest clusters check who may set an owner reference.
		"--enable-admission-plugins", "OwnerReferencesPermissionEnforcement")
	return err
}

// NewClient returns a client with the kinds that Options.Kinds lists, and some more.
func NewClient(config *rest.Config, more ...func(*runtime.Scheme) error) (client.WithWatch, error) {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(builtin.AddToScheme, apiextensions.AddToScheme,
		networking.AddToScheme, networkingbeta.AddToScheme, security.AddToScheme, onboarding.AddToScheme, registration.AddToScheme)
	kinds.Register(more...)
	if err := kinds.AddToScheme(scheme); err != nil {
		return nil, err
	}
	return client.NewWithWatch(config, client.Options{Scheme: scheme})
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
