package checkup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/packages"
)

const (
	// oldestIstio is the first version whose source was read for what a host needs.
	oldestIstio = "1.24"
	// These are istiod's own defaults.
	defaultLifetime, defaultMaxLifetime = 24 * time.Hour, 90 * 24 * time.Hour
	dialTimeout                         = 20 * time.Second
)

// revisions returns those that are installed, and says so if there are none.
func (c *checker) revisions(ctx context.Context) []string {
	revisions, err := c.source.Revisions(ctx)
	if err == nil && len(revisions) == 0 {
		// This names the likely cause, such as a remote cluster.
		if _, err = c.source.Image(ctx, boot.DefaultRevision); err == nil {
			c.add(TopicIstio, c.IstioNamespace, Warning, "Istio has no injector here, so the plane knows neither its version nor its cluster's name")
		}
	}
	if err != nil {
		c.add(TopicIstio, c.IstioNamespace, Failed, "%v", err)
	}
	return revisions
}

func (c *checker) checkRevision(ctx context.Context, revision string) {
	subject := "revision " + revision
	image, err := c.source.Image(ctx, revision)
	if err != nil {
		c.add(TopicIstio, subject, Failed, "%v", err)
		return
	}
	var istiod appsv1.Deployment
	name := client.ObjectKey{Namespace: c.IstioNamespace, Name: boot.Revised("istiod", revision)}
	found, err := kube.Find(ctx, c.cluster, name, &istiod)
	switch parsed, unknown := version.ParseGeneric(image.Version); {
	case err != nil:
		c.add(TopicIstio, subject, Warning, "cannot read Deployment %s: %v", name, err)
	case found && istiod.Status.ReadyReplicas == 0:
		c.add(TopicIstio, subject, Failed, "no replica of Deployment %s is ready", name)
	case unknown != nil:
		c.add(TopicIstio, subject, Warning, "the proxy image's tag %q is not a version, so nothing is known of this Istio", image.Version)
	case parsed.LessThan(version.MustParseGeneric(oldestIstio)):
		c.add(TopicIstio, subject, Warning, "Istio %s is older than %s, and nothing is known of it; upgrade Istio", image.Version, oldestIstio)
	default:
		c.add(TopicIstio, subject, OK, "Istio %s", image.Version)
	}
	c.checkSidecar(ctx, subject, image)
	if !found {
		c.add(TopicEviction, subject, Warning, "there is no Deployment %s to read the certificates' lifetimes from. By istiod's defaults, %s",
			name, c.afterEviction(revision, nil))
		return
	}
	ca, _ := c.source.CAAddress(ctx, revision)
	env := map[string]string{}
	for _, container := range istiod.Spec.Template.Spec.Containers {
		for _, variable := range container.Env {
			env[variable.Name] = variable.Value
		}
	}
	switch {
	case ca != "" && strings.EqualFold(env["ENABLE_CA_SERVER"], "false"):
		c.add(TopicEviction, subject, OK, "an evicted host can call the mesh for as long as the certificates of %s last; see that CA's settings", ca)
	case longest(env) <= defaultLifetime && c.Boot.IstiodAddresses[revision] == "":
		c.add(TopicEviction, subject, OK, "%s", c.afterEviction(revision, env))
	default:
		c.add(TopicEviction, subject, Warning, "%s", c.afterEviction(revision, env))
	}
}

func (c *checker) checkSidecar(ctx context.Context, subject string, image boot.Image) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	// The plane's route and identity may differ from this machine's, so a failure here proves nothing.
	if from, err := packages.Inspect(ctx, c.Sidecars, kube.Cluster{Client: c.cluster, Live: c.cluster}, c.Namespace, c.source, image); err != nil {
		c.add(TopicSidecar, subject, Warning, "%v", err)
	} else {
		c.add(TopicSidecar, subject, OK, "hosts get %s", from)
	}
}

// longest is the longest life that a host can get for a certificate. istiod does not hold its default to its maximum.
func longest(env map[string]string) time.Duration {
	usual, _ := time.ParseDuration(env["DEFAULT_WORKLOAD_CERT_TTL"])
	most, _ := time.ParseDuration(env["MAX_WORKLOAD_CERT_TTL"])
	return slices.Max([]time.Duration{cmp.Or(usual, defaultLifetime), cmp.Or(most, defaultMaxLifetime)})
}

func (c *checker) afterEviction(revision string, env map[string]string) string {
	const shorten = "lower both MAX_WORKLOAD_CERT_TTL and DEFAULT_WORKLOAD_CERT_TTL on istiod, and SECRET_TTL in proxyMetadata to match"
	if address := c.Boot.IstiodAddresses[revision]; address != "" {
		return fmt.Sprintf("an evicted host can renew its certificate at %s for ever; close that address to it or use the tunnel, and %s", address, shorten)
	}
	return fmt.Sprintf("an evicted host with no route to istiod can call the mesh for up to %s, if it asked for the longest certificate; to shorten that, %s",
		duration.HumanDuration(longest(env)), shorten)
}
