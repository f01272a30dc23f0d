package boot

import (
	"cmp"
	"context"
	"encoding/pem"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/api/roots"
)

const (
	// RootsKey and RevocationsKey are where istiod publishes them in its ConfigMaps of each namespace.
	RootsKey, RevocationsKey = "root-cert.pem", "ca-crl.pem"

	// maxRevocations leaves room for the rest of a boot config in one message.
	maxRevocations = 512 << 10
	bundleInterval = 10 * time.Second
)

// Trust is whom a namespace's sidecars trust.
type Trust struct {
	Roots, RevocationList []byte
	// Warning says so if the mesh has a revocation list that hosts do not get.
	Warning string
}

// Trust returns what a revision's istiod has published for a namespace.
func (s *Source) Trust(ctx context.Context, namespace, revision string) (trust Trust, err error) {
	// With broken values a host still needs today's roots, which most meshes keep in the usual place.
	values, _ := s.values(ctx, revision)
	text, origin, err := s.roots(ctx, namespace, values)
	if err != nil {
		return trust, err
	}
	if trust.Roots, err = s.checked(origin, text, func(bundle []byte) error { _, err := roots.Parse(bundle); return err }); err != nil {
		return trust, fmt.Errorf("%s is not valid: %w", origin, err)
	}
	name := cmp.Or(values.Pilot.Env.CRLConfigMap, "istio-ca-crl")
	data, _, err := s.configMap(ctx, namespace, name)
	if err != nil || data[RevocationsKey] == "" {
		return trust, err
	}
	var unusable error
	trust.RevocationList, unusable = s.checked(RevocationsKey+" of "+namespace+"/"+name, data[RevocationsKey], checkRevocations)
	if unusable != nil {
		trust.Warning = fmt.Sprintf("the host gets no revocation list, so it trusts revoked CAs: %s of ConfigMap %s/%s %v",
			RevocationsKey, namespace, name, unusable)
	}
	return trust, nil
}

func (s *Source) roots(ctx context.Context, namespace string, values injectorValues) (text, origin string, err error) {
	if values.Pilot.Env.ClusterTrustBundle {
		name := "istio.io:istiod-ca:" + cmp.Or(values.Global.TrustBundleName, "root-cert")
		text, err = s.bundles.get(ctx, s.cluster.Live, name)
		return text, "ClusterTrustBundle " + name, err
	}
	name := cmp.Or(values.Global.TrustBundleName, "istio-ca-root-cert")
	data, found, err := s.configMap(ctx, namespace, name)
	if err == nil && !found {
		err = fmt.Errorf("istiod has not published ConfigMap %s in namespace %s; check that it runs and that its discoverySelectors include the namespace",
			name, namespace)
	}
	return data[RootsKey], fmt.Sprintf("%s of ConfigMap %s/%s", RootsKey, namespace, name), err
}

// checked returns text as bytes that all hosts share, once it has passed a check.
// Only the last text of each origin is kept, however often it is edited.
func (s *Source) checked(origin, text string, check func([]byte) error) ([]byte, error) {
	hit, _ := s.goodPEM.Get(origin)
	if shared, ok := hit.([]byte); ok && string(shared) == text {
		return shared, nil
	}
	shared := []byte(text)
	if err := check(shared); err != nil {
		return nil, err
	}
	s.goodPEM.Add(origin, shared)
	return shared, nil
}

func checkRevocations(list []byte) error {
	if len(list) > maxRevocations {
		return fmt.Errorf("takes %d KiB, and the limit is %d; drop the certificates that have expired", len(list)>>10, maxRevocations>>10)
	}
	if block, _ := pem.Decode(list); block == nil || block.Type != "X509 CRL" {
		return fmt.Errorf("is not a PEM list; correct %s in istiod's Secret cacerts", RevocationsKey)
	}
	return nil
}

// bundles holds the ClusterTrustBundles that have been asked for.
type bundles struct {
	mu    sync.Mutex
	known map[string]bundle
}

type bundle struct {
	text string
	err  error
}

func (b *bundles) get(ctx context.Context, live client.Client, name string) (string, error) {
	b.mu.Lock()
	held, known := b.known[name]
	b.mu.Unlock()
	if !known {
		held, _ = b.refresh(ctx, live, name)
	}
	return held.text, held.err
}

// refresh keeps the last good text when a read fails, as a cache would.
func (b *bundles) refresh(ctx context.Context, live client.Client, name string) (now bundle, changed bool) {
	now.text, now.err = readBundle(ctx, live, name)
	b.mu.Lock()
	defer b.mu.Unlock()
	last := b.known[name]
	if now.err != nil && last.text != "" {
		return last, false
	}
	if b.known == nil {
		b.known = map[string]bundle{}
	}
	b.known[name] = now
	return now, now.text != last.text
}

func readBundle(ctx context.Context, live client.Client, name string) (string, error) {
	var object unstructured.Unstructured
	// Each release of Kubernetes serves another version, all with this field.
	mapping, err := live.RESTMapper().RESTMapping(schema.GroupKind{Group: certificatesv1.GroupName, Kind: "ClusterTrustBundle"})
	if err == nil {
		object.SetGroupVersionKind(mapping.GroupVersionKind)
		err = live.Get(ctx, client.ObjectKey{Name: name}, &object)
	}
	if err != nil {
		return "", fmt.Errorf("cannot read ClusterTrustBundle %s, where istiod's ENABLE_CLUSTER_TRUST_BUNDLE_API puts the mesh roots; check that the cluster serves that kind and that istiod runs: %w", name, err)
	}
	text, _, err := unstructured.NestedString(object.Object, "spec", "trustBundle")
	return text, err
}

// FollowBundles reads the ClusterTrustBundles in use again until ctx ends, and calls changed when one differs.
func (s *Source) FollowBundles(ctx context.Context, changed func()) {
	ticker := time.NewTicker(bundleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		s.bundles.mu.Lock()
		names := slices.Collect(maps.Keys(s.bundles.known))
		s.bundles.mu.Unlock()
		for _, name := range names {
			if _, differs := s.bundles.refresh(ctx, s.cluster.Live, name); differs {
				changed()
			}
		}
	}
}
