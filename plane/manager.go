package plane

import (
	"log/slog"

	"github.com/go-logr/logr"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/quiet"
	"mesh.internal/onboarding/plane/routes"
)

// newManager returns a manager that holds no election: every replica runs
// every controller, and asks package replica whether to write.
func newManager(config *rest.Config, options Options, log *slog.Logger) (manager.Manager, error) {
	scheme, err := kube.NewScheme(config)
	if err != nil {
		return nil, err
	}
	return manager.New(config, manager.Options{
		Scheme:         scheme,
		MapperProvider: kube.NewMapper,
		Cache:          cacheOptions(options),
		Logger:         logr.FromSlogHandler(quiet.New(log.Handler())),
		Metrics:        metricsserver.Options{BindAddress: "0"},
	})
}

// cacheOptions watches no more than the chart's RBAC allows.
func cacheOptions(options Options) cache.Options {
	served := func(config cache.Config, whole ...string) map[string]cache.Config {
		namespaces := map[string]cache.Config{}
		if options.AllNamespaces {
			namespaces[cache.AllNamespaces] = config
		}
		for _, namespace := range options.Namespaces {
			namespaces[namespace] = config
		}
		for _, namespace := range whole {
			namespaces[namespace] = cache.Config{}
		}
		return namespaces
	}
	own := func() cache.ByObject {
		return cache.ByObject{Namespaces: map[string]cache.Config{options.Namespace: {}}}
	}
	rootsOnly := cache.Config{FieldSelector: fields.OneTermEqualSelector("metadata.name", boot.RootsConfigMap)}
	scope := cache.Options{
		DefaultTransform: settle,
		ByObject: map[client.Object]cache.ByObject{
			&onboarding.Enrollment{}: own(),
			&corev1.Secret{}:         own(),
			&corev1.ConfigMap{}:      {Namespaces: served(rootsOnly, options.Namespace, options.IstioNamespace)},
		},
	}
	if !options.AllNamespaces {
		scope.DefaultNamespaces = served(cache.Config{})
		scope.ByObject[&corev1.Service{}] = cache.ByObject{Namespaces: served(cache.Config{}, options.IstioNamespace)}
	}
	return scope
}

// settle readies an object to be shared. A protobuf message writes to itself
// when it is first used, which would race with a reader's shallow copy.
func settle(object any) (any, error) {
	switch istio := object.(type) {
	case *networkingv1.WorkloadGroup:
		istio.Spec.ProtoReflect()
		istio.Status.ProtoReflect()
	case *networkingv1.WorkloadEntry:
		istio.Spec.ProtoReflect()
		istio.Status.ProtoReflect()
	case *networkingv1.ServiceEntry:
		return routes.Trim(istio), nil
	}
	return cache.TransformStripManagedFields()(object)
}
