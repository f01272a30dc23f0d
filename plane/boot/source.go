package boot

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/plane/kube"
)

const (
	// RootsConfigMap is where istiod publishes the mesh roots in each namespace.
	RootsConfigMap = "istio-ca-root-cert"

	revisionLabel = "istio.io/rev"
	tagLabel      = "istio.io/tag"
	networkLabel  = "topology.istio.io/network"
	cacheSize     = 4096
)

// Source reads the inputs of boot configs from the cluster.
type Source struct {
	reader         client.Reader
	istioNamespace string
	settings       Settings
	// Each spares a group's hosts the same parsing.
	templates, goodRoots *lru.Cache
}

type cachedTemplate struct {
	groupVersion string
	mesh         Mesh
	template     *Template
	err          error
}

// NewSource returns a source that reads Istio's settings from its namespace.
func NewSource(reader client.Reader, istioNamespace string, settings Settings) *Source {
	return &Source{reader: reader, istioNamespace: istioNamespace, settings: settings, templates: lru.New(cacheSize), goodRoots: lru.New(cacheSize)}
}

// IstioNamespace is where the source reads Istio's settings.
func (s *Source) IstioNamespace() string { return s.istioNamespace }

// Webhook returns an empty webhook configuration, in the form in which the source reads them.
func Webhook() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "MutatingWebhookConfiguration"}}
}

// Revision returns a group's: by its label, else its namespace's, with tags resolved.
func (s *Source) Revision(ctx context.Context, group *networkingv1.WorkloadGroup) (string, error) {
	var namespace corev1.Namespace
	if _, err := kube.Find(ctx, s.reader, client.ObjectKey{Name: group.Namespace}, &namespace, client.UnsafeDisableDeepCopy); err != nil {
		return "", err
	}
	name := cmp.Or(group.Labels[revisionLabel], groupLabels(group)[revisionLabel], namespace.Labels[revisionLabel], DefaultRevision)
	return s.resolve(ctx, name)
}

func (s *Source) resolve(ctx context.Context, name string) (string, error) {
	tags := &metav1.PartialObjectMetadataList{TypeMeta: Webhook().TypeMeta}
	tags.Kind += "List"
	if err := s.reader.List(ctx, tags, client.UnsafeDisableDeepCopy); err != nil {
		return "", err
	}
	for _, tag := range tags.Items {
		if tag.Labels[tagLabel] == name && tag.Labels[revisionLabel] != "" {
			return tag.Labels[revisionLabel], nil
		}
	}
	return name, nil
}

// Template returns a group's template. The caller must not change the group afterwards.
func (s *Source) Template(ctx context.Context, group *networkingv1.WorkloadGroup) (*Template, error) {
	revision, err := s.Revision(ctx, group)
	if err != nil {
		return nil, err
	}
	mesh, err := s.mesh(ctx, revision)
	if err != nil {
		return nil, err
	}
	hit, _ := s.templates.Get(group.UID)
	cached, ok := hit.(cachedTemplate)
	if !ok || cached.groupVersion != group.ResourceVersion || !reflect.DeepEqual(cached.mesh, mesh) {
		cached = cachedTemplate{groupVersion: group.ResourceVersion, mesh: mesh}
		cached.template, cached.err = NewTemplate(group, mesh, s.settings)
		s.templates.Add(group.UID, cached)
	}
	return cached.template, cached.err
}

// ClusterID returns the name by which Istio's default revision knows the cluster.
func (s *Source) ClusterID(ctx context.Context) (string, error) {
	values, err := s.injector(ctx, DefaultRevision)
	return values.clusterID(), err
}

// Image returns the proxy image of a revision or a tag.
func (s *Source) Image(ctx context.Context, revision string) (Image, error) {
	values, err := s.injector(ctx, revision)
	return values.image(), err
}

func (s *Source) injector(ctx context.Context, name string) (injectorValues, error) {
	revision, err := s.resolve(ctx, name)
	if err != nil {
		return injectorValues{}, err
	}
	data, _, err := s.configMap(ctx, s.istioNamespace, Revised("istio-sidecar-injector", revision))
	if err != nil {
		return injectorValues{}, err
	}
	return Mesh{Revision: revision, Namespace: s.istioNamespace, Values: data["values"]}.values()
}

func (s *Source) mesh(ctx context.Context, revision string) (Mesh, error) {
	mesh := Mesh{Revision: revision, Namespace: s.istioNamespace}
	config, found, err := s.configMap(ctx, s.istioNamespace, Revised("istio", revision))
	if err != nil {
		return mesh, err
	}
	if !found {
		return mesh, fmt.Errorf("there is no revision %q of Istio (ConfigMap %s/%s is missing); install it, or correct the label %s of the group or its namespace",
			revision, s.istioNamespace, Revised("istio", revision), revisionLabel)
	}
	injector, _, err := s.configMap(ctx, s.istioNamespace, Revised("istio-sidecar-injector", revision))
	if err != nil {
		return mesh, err
	}
	var namespace corev1.Namespace
	if _, err := kube.Find(ctx, s.reader, client.ObjectKey{Name: s.istioNamespace}, &namespace, client.UnsafeDisableDeepCopy); err != nil {
		return mesh, err
	}
	mesh.Config, mesh.Networks, mesh.Values, mesh.NamespaceNetwork = config["mesh"], config["meshNetworks"], injector["values"], namespace.Labels[networkLabel]

	var services corev1.ServiceList
	if err := s.reader.List(ctx, &services, client.InNamespace(s.istioNamespace), client.HasLabels{networkLabel}, client.UnsafeDisableDeepCopy); err != nil {
		return mesh, err
	}
	for _, service := range services.Items {
		if len(service.Status.LoadBalancer.Ingress) > 0 || len(service.Spec.ExternalIPs) > 0 || service.Spec.Type == corev1.ServiceTypeNodePort {
			mesh.GatewayNetworks = append(mesh.GatewayNetworks, service.Labels[networkLabel])
		}
	}
	slices.Sort(mesh.GatewayNetworks)
	return mesh, nil
}

// Roots returns the mesh roots that istiod has published in a namespace.
func (s *Source) Roots(ctx context.Context, namespace string) ([]byte, error) {
	data, found, err := s.configMap(ctx, namespace, RootsConfigMap)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, fmt.Errorf("istiod has not published ConfigMap %s in namespace %s; check that it runs and that its discoverySelectors include the namespace", RootsConfigMap, namespace)
	}
	text := data["root-cert.pem"]
	if hit, ok := s.goodRoots.Get(text); ok {
		bundle, _ := hit.([]byte)
		return bundle, nil
	}
	bundle := []byte(text)
	if _, err := roots.Parse(bundle); err != nil {
		return nil, fmt.Errorf("root-cert.pem of ConfigMap %s/%s is not valid: %w", namespace, RootsConfigMap, err)
	}
	s.goodRoots.Add(text, bundle)
	return bundle, nil
}

func (s *Source) configMap(ctx context.Context, namespace, name string) (map[string]string, bool, error) {
	var object corev1.ConfigMap
	found, err := kube.Find(ctx, s.reader, client.ObjectKey{Namespace: namespace, Name: name}, &object, client.UnsafeDisableDeepCopy)
	return object.Data, found, err
}
