package packages

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/kube"
)

// Mirror has the images whose names start with From pulled from To.
type Mirror struct{ From, To string }

// ParseMirror reads FROM=TO.
func ParseMirror(text string) (Mirror, error) {
	from, to, _ := strings.Cut(text, "=")
	mirror := Mirror{strings.TrimSuffix(from, "/"), strings.TrimSuffix(to, "/")}
	for _, prefix := range []string{mirror.From, mirror.To} {
		if _, err := name.NewRepository(prefix + "/proxyv2"); err != nil || prefix == "" || strings.Contains(prefix, "//") {
			return mirror, fmt.Errorf("%.300q is not FROM=TO with no https://, as in gcr.io/istio-release=docker.io/istio", text)
		}
	}
	return mirror, nil
}

// registry is how the plane reaches the registries of proxy images.
type registry struct {
	Sources
	cluster   kube.Cluster
	namespace string
	mesh      *boot.Source
	// roots is nil for the system's.
	roots *x509.CertPool
}

func newRegistry(sources Sources, cluster kube.Cluster, namespace string, mesh *boot.Source) (*registry, error) {
	r := &registry{Sources: sources, cluster: cluster, namespace: namespace, mesh: mesh}
	if sources.RootsFile == "" {
		return r, nil
	}
	text, err := os.ReadFile(sources.RootsFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read --sidecar-registry-ca: %w", err)
	}
	if r.roots, err = x509.SystemCertPool(); err != nil {
		return nil, err
	}
	if !r.roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("--sidecar-registry-ca %s holds no PEM certificate; give it the registry's root", sources.RootsFile)
	}
	return r, nil
}

// mirrored returns where to pull an image from. The longest mirror that fits wins.
func (r *registry) mirrored(reference string) string {
	var best Mirror
	for _, mirror := range r.Mirrors {
		if strings.HasPrefix(reference, mirror.From+"/") && len(mirror.From) > len(best.From) {
			best = mirror
		}
	}
	return best.To + strings.TrimPrefix(reference, best.From)
}

// get returns the manifest with a digest, or with none the one that the reference names now.
// If the registry refuses the plane's own pull secrets, it tries the mesh's, and then the plane's cloud identity.
func (p proxyImage) get(ctx context.Context, manifest string, connections http.RoundTripper) (*remote.Descriptor, error) {
	reference, err := name.ParseReference(p.registry.mirrored(p.reference))
	if err != nil {
		return nil, err
	}
	repository, secure := reference.Context(), secureOnly{connections}
	if manifest != "" {
		reference = repository.Digest(manifest)
	}
	as := func(credentials authn.Authenticator) (*remote.Descriptor, error) {
		return remote.Get(reference, remote.WithContext(ctx), remote.WithAuth(credentials), remote.WithTransport(secure),
			remote.WithPlatform(v1.Platform{OS: "linux", Architecture: p.architecture}))
	}
	own, err := p.registry.credentials(ctx, repository)
	if err != nil {
		return nil, err
	}
	found, err := as(own)
	var problems []error
	if refused(err) {
		var others []authn.Authenticator
		others, problems = p.registry.meshCredentials(ctx, repository)
		for i := 0; i < len(others) && refused(err); i++ {
			found, err = as(others[i])
		}
	}
	if login := cloudLogin(repository.RegistryStr()); refused(err) && login != nil {
		credentials, failure := login(ctx, &http.Client{Transport: secure, Timeout: replyTimeout})
		if failure == nil {
			found, err = as(credentials)
		}
		if failure != nil {
			problems = append(problems, fmt.Errorf("the plane's cloud identity gave no login; bind one in the chart's serviceAccount.annotations: %w", failure))
		} else if refused(err) {
			problems = append(problems, errors.New("it refuses the plane's cloud identity too; let that pull the image"))
		}
	}
	if err != nil {
		all := errors.Join(retirement(repository), p.explain(err, manifest != ""), errors.Join(problems...))
		return nil, errors.New(strings.ReplaceAll(all.Error(), "\n", ". Also, "))
	}
	return found, nil
}

func refused(err error) bool {
	reply, answered := errors.AsType[*transport.Error](err)
	return answered && (reply.StatusCode == http.StatusUnauthorized || reply.StatusCode == http.StatusForbidden)
}

// retirement returns the way on for a registry that Istio has given up, and nil for any other.
func retirement(repository name.Repository) error {
	for _, retired := range []string{"gcr.io/istio-release", "registry.istio.io/release"} {
		if strings.HasPrefix(repository.Name(), retired+"/") {
			return fmt.Errorf("%s was retired in December 2026; set Istio's global.hub to docker.io/istio, or the chart's sidecarImage.mirrors to [{from: %[1]s, to: docker.io/istio}]", retired)
		}
	}
	return nil
}

func (p proxyImage) explain(err error, pinned bool) error {
	reply, answered := errors.AsType[*transport.Error](err)
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	switch {
	case untrusted:
		return errors.New("the registry's certificate is from an unknown CA; give its root in the chart's sidecarImage.caBundle")
	case !answered:
		return fmt.Errorf("the registry cannot be reached; give the plane a route to it, a mirror, or another source of sidecars: %w", err)
	case reply.StatusCode == http.StatusNotFound && pinned:
		return fmt.Errorf("the registry no longer has the image that this tag first named; %s", p.unpinning())
	case reply.StatusCode == http.StatusNotFound:
		return errors.New("the registry has no such version; correct the version, or push the image")
	case refused(err):
		return fmt.Errorf("the registry answers %d; check the image's name, and name a Secret for it with the plane's --sidecar-pull-secret", reply.StatusCode)
	}
	return err
}
