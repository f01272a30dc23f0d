package authority

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/plane/kube"
)

const configMapName = "onboarding-plane-config"

// Advertisement is how hosts reach and verify the plane. The plane publishes
// it in a ConfigMap, for the commands that make tokens and user data.
type Advertisement struct {
	// Endpoint is host:port.
	Endpoint string
	// TrustBundle is PEM. Empty means the host's system roots.
	TrustBundle []byte
	// PresentsRoot says that the endpoint sends its root, so a pin is enough.
	PresentsRoot bool
	// PropagationDelay is how long a withdrawal takes to reach every caller.
	PropagationDelay time.Duration
	// ShortLines says that the plane serves what a short line to paste asks for. An earlier release does not.
	ShortLines bool
}

// ReadAdvertisement returns what the plane in a namespace has published.
func ReadAdvertisement(ctx context.Context, reader client.Reader, namespace string) (Advertisement, error) {
	var published corev1.ConfigMap
	found, err := kube.Find(ctx, reader, client.ObjectKey{Namespace: namespace, Name: configMapName}, &published)
	if err != nil {
		return Advertisement{}, fmt.Errorf("cannot read the plane's address: %w", err)
	}
	if !found || published.Data["endpoint"] == "" {
		return Advertisement{}, fmt.Errorf("no plane has started in namespace %s (ConfigMap %s is missing); install it, or name its namespace with --plane-namespace",
			namespace, configMapName)
	}
	// An earlier release published none.
	delay, _ := time.ParseDuration(published.Data["propagationDelay"])
	return Advertisement{
		PropagationDelay: delay,
		Endpoint:         published.Data["endpoint"],
		TrustBundle:      []byte(published.Data["trustBundle"]),
		PresentsRoot:     published.Data["presentsRoot"] == "true",
		ShortLines:       published.Data["shortLines"] == "true",
	}, nil
}

func (a Advertisement) publish(ctx context.Context, reader client.Reader, writer client.Writer, namespace string) error {
	data := map[string]string{
		"endpoint":         a.Endpoint,
		"trustBundle":      string(a.TrustBundle),
		"presentsRoot":     strconv.FormatBool(a.PresentsRoot),
		"propagationDelay": a.PropagationDelay.String(),
		"shortLines":       strconv.FormatBool(a.ShortLines),
	}
	published := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: configMapName}}
	found, err := kube.Find(ctx, reader, client.ObjectKeyFromObject(published), published)
	if err != nil || maps.Equal(published.Data, data) {
		return err
	}
	published.Data = data
	if found {
		return writer.Update(ctx, published)
	}
	return client.IgnoreAlreadyExists(writer.Create(ctx, published))
}

// RootSet is some roots of the plane.
type RootSet struct {
	Fingerprints []string
	// Made is when the oldest was made. It is known only of the plane's own CA.
	Made time.Time
}

// Roots returns those by which hosts verify the plane.
func (a Advertisement) Roots() RootSet {
	if !a.PresentsRoot {
		return RootSet{Fingerprints: roots.Fingerprints(a.TrustBundle)}
	}
	return ownRoots(a.TrustBundle)
}

func ownRoots(bundle []byte) RootSet {
	set := RootSet{Fingerprints: roots.Fingerprints(bundle)}
	// A bundle that cannot be read has no fingerprints either.
	certificates, _ := roots.Parse(bundle)
	for _, root := range certificates {
		if made := root.NotBefore.Add(backdate); set.Made.IsZero() || made.Before(set.Made) {
			set.Made = made
		}
	}
	return set
}
