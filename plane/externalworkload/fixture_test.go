package externalworkload

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/plane/admit"
	"mesh.internal/onboarding/plane/crd/externalworkload"
	"mesh.internal/onboarding/plane/crd/policy"
	"mesh.internal/onboarding/plane/crd/registration"
	identitykind "mesh.internal/onboarding/plane/kind"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/replica"
)

// site is a real API server, seen from one test. It has no garbage collector,
// so whatever goes was removed by the controller.
type site struct {
	*cluster.Cluster
	t *testing.T
}

func newSite(t *testing.T, namespaces ...string) site {
	t.Helper()
	s := site{cluster.ForTest(t, cluster.Options{Kinds: []func(*runtime.Scheme) error{externalworkload.AddToScheme, policy.AddToScheme}}), t}
	s.namespaces(namespaces...)
	return s
}

func (s site) in(t *testing.T) site { return site{s.Cluster, t} }

func (s site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s site) namespaces(names ...string) {
	s.t.Helper()
	for _, name := range names {
		s.must(s.CreateNamespace(s.t.Context(), name))
	}
}

func (s site) apply(namespace, format string, args ...any) {
	s.t.Helper()
	s.must(s.Apply(s.t.Context(), namespace, fmt.Sprintf(format, args...)))
}

func (s site) consent(namespace, to string) {
	s.t.Helper()
	s.apply("", "{apiVersion: v1, kind: Namespace, metadata: {name: %s, annotations: {%s: %q}}}", namespace, externalworkload.ConsentAnnotation, to)
}

const workloadHead = "apiVersion: networking.gloo.solo.io/v2alpha1\nkind: ExternalWorkload\n"

// workload applies the ExternalWorkload "web", which takes tokens and has one port.
func (s site) workload(namespace, clusters string) {
	s.t.Helper()
	s.apply(namespace, workloadHead+`metadata: {name: web, labels: {app: web}}
spec: {connectedClusters: {%s}, identitySelector: {joinToken: {enable: true}}, ports: [{name: http, number: 80}]}`, clusters)
}

func key(namespace, name string) client.ObjectKey {
	return client.ObjectKey{Namespace: namespace, Name: name}
}

func (s site) get(key client.ObjectKey, into client.Object) {
	s.t.Helper()
	s.must(s.Client.Get(s.t.Context(), key, into))
}

func (s site) remove(key client.ObjectKey, object client.Object) {
	s.t.Helper()
	object.SetNamespace(key.Namespace)
	object.SetName(key.Name)
	s.must(s.Client.Delete(s.t.Context(), object))
}

func (s site) expect(what string, got, want any) {
	s.t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		s.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// await returns an object once it passes a test.
func await[T any, P interface {
	*T
	client.Object
}](s site, key client.ObjectKey, ok func(P) bool) P {
	s.t.Helper()
	var object P
	s.must(process.Await(s.t.Context(), func(ctx context.Context) error {
		object = new(T)
		if err := s.Client.Get(ctx, key, object); err != nil || ok(object) {
			return err
		}
		return fmt.Errorf("it is still %+v", object)
	}))
	return object
}

func (s site) awaitGone(key client.ObjectKey, kinds ...kind) {
	s.t.Helper()
	for _, k := range kinds {
		s.must(process.Await(s.t.Context(), func(ctx context.Context) error {
			if err := s.Client.Get(ctx, key, k.object()); !apierrors.IsNotFound(err) {
				return fmt.Errorf("%s %s is not gone: %w", k.name, key, err)
			}
			return nil
		}))
	}
}

func (s site) expectAbsent(key client.ObjectKey, kinds ...kind) {
	s.t.Helper()
	for _, k := range kinds {
		if err := s.Client.Get(s.t.Context(), key, k.object()); !apierrors.IsNotFound(err) {
			s.t.Errorf("%s %s should not exist: %v", k.name, key, err)
		}
	}
}

func admission() admit.Options {
	cloud := admit.Cloud{Trusted: true, LooksUp: true}
	return admit.Options{Trusts: func(registration.Identity) bool { return true }, Clouds: map[identitykind.Name]admit.Cloud{"aws": cloud, "ecs": {}, "gcp": cloud, "azure": {}}}
}

// runPlane runs the controllers as the cluster "home" until stop is called.
func (s site) runPlane() (stop func()) {
	s.t.Helper()
	s.namespaces("plane", "istio-system")
	scheme, err := kube.NewScheme(s.Config)
	s.must(err)
	mgr, err := manager.New(s.Config, manager.Options{
		Scheme: scheme, Metrics: server.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
		Cache: cache.Options{DefaultTransform: kube.PrepareToShare},
	})
	s.must(err)
	log := slog.New(slog.DiscardHandler)
	self := replica.New(coordination.NewForConfigOrDie(s.Config), "plane", "only", 15*time.Second, log)
	s.must(mgr.Add(self))
	s.must(admit.SetupPolicyStatus(mgr, self, admission()))
	s.must(Setup(mgr, Options{
		Replica: self, Admission: admission(), ClusterName: "home", PlaneNamespace: "plane", IstioNamespace: "istio-system", Log: log,
		TrustDomain: func(context.Context, *networkingv1.WorkloadGroup) (string, error) { return "mesh.example", nil },
	}))
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := mgr.Start(ctx); err != nil {
			s.t.Error(err)
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	s.t.Cleanup(stop)
	return stop
}
