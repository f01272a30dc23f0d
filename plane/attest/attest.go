// Package attest decides who a host is. It verifies the proofs of AWS, Google
// Cloud, Azure and OIDC issuers, and asks each cloud's API for the facts that
// a proof does not carry. It believes nothing else that a host says, and calls
// no management API for a proof that is not both genuine and trusted.
package attest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
)

const (
	// maxEvidence is several times the size of any real proof.
	maxEvidence = 20 << 10
	// leeway is how far a signer's clock may be from the plane's.
	leeway = time.Minute
	// requestTimeout limits one request to a cloud or an issuer.
	requestTimeout = 10 * time.Second
	// factsLifetime keeps a host that retries within Azure's 12 reads a minute
	// for one VM, and is far shorter than any re-image.
	factsLifetime = 10 * time.Second
)

// Cloud names a cloud.
type Cloud string

// The clouds whose hosts can be attested.
const (
	AWS   Cloud = "aws"
	GCP   Cloud = "gcp"
	Azure Cloud = "azure"
)

// Attestor verifies proofs. It is safe for concurrent use.
type Attestor struct {
	config Config
	aws    *awsAttestor
	gcp    *gcpAttestor
	azure  *azureAttestor
	jwt    *jwtAttestor
	facts  *memo[lookUpKey, Attested]
}

type lookUpKey struct{ instance, hint string }

// New returns an attestor. It does not use the network, so a cloud that is
// down, or credentials that are missing, never keep the plane from starting.
func New(ctx context.Context, config Config) (*Attestor, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	client := config.httpClient()
	a := &Attestor{config: config, gcp: newGCP(ctx, config.GCP, client), facts: newMemo[lookUpKey, Attested](factsLifetime)}
	var err error
	if a.aws, err = newAWS(config.AWS, client); err != nil {
		return nil, err
	}
	if a.azure, err = newAzure(config.Azure, client); err != nil {
		return nil, err
	}
	if a.jwt, err = newJWT(config.JWT, client); err != nil {
		return nil, err
	}
	return a, nil
}

// Verify checks that a proof is genuine, fresh, meant for this plane and from a
// trusted source. Its errors are refusals.
func (a *Attestor) Verify(ctx context.Context, planeName string, digest onboardingv1.Digest, evidence *onboardingv1.Evidence) (Attested, error) {
	if size := proto.Size(evidence); size > maxEvidence {
		return Attested{}, tooLarge("the proof has %d bytes, and the limit is %d", size, maxEvidence)
	}
	now := time.Now()
	switch kind := evidence.GetKind().(type) {
	case *onboardingv1.Evidence_Aws:
		return a.aws.verify(ctx, digest, kind.Aws, now)
	case *onboardingv1.Evidence_Gcp:
		return a.gcp.verify(ctx, planeName, digest, kind.Gcp.GetToken(), now)
	case *onboardingv1.Evidence_Azure:
		return a.azure.verify(ctx, digest, kind.Azure, now)
	case *onboardingv1.Evidence_Jwt:
		return a.jwt.verify(ctx, planeName, kind.Jwt.GetToken(), now)
	}
	return Attested{}, malformed("the host sent no proof from a cloud or an issuer")
}

// LookUp confirms with the cloud's API that the host exists and runs, and adds
// what the API says of it. A host that cannot be looked up is returned as it is.
// Errors are refusals, and none of them proves that the host is gone.
func (a *Attestor) LookUp(ctx context.Context, host Attested) (Attested, error) {
	var lookUp func(context.Context, Attested) (Attested, error)
	switch id := host.Identity; {
	case id.AWS != nil && id.AWS.EC2 != nil && a.CanLookUp(AWS):
		lookUp = a.aws.lookUp
	case id.GCP != nil && id.GCP.GCE != nil && a.CanLookUp(GCP):
		lookUp = a.gcp.lookUp
	case id.Azure != nil && id.Azure.Compute != nil && a.CanLookUp(Azure):
		lookUp = a.azure.lookUp
	default:
		return host, nil
	}
	if !a.Trusts(host.Identity) {
		return Attested{}, untrusted("the plane does not trust the account, project or subscription of %s", host.InstanceKey())
	}
	found, err := a.facts.get(ctx, lookUpKey{host.InstanceKey(), host.azureHint()}, func(ctx context.Context) (Attested, error) {
		return lookUp(ctx, host)
	})
	if err != nil {
		return Attested{}, orUnavailable(err, "", "cannot look the host up")
	}
	return Attested{Identity: *found.Identity.DeepCopy(), Cloud: found.Cloud.DeepCopy()}, nil
}

// CanLookUp reports whether the plane asks the cloud's API. If it does not,
// only signed facts are known of that cloud's hosts.
func (a *Attestor) CanLookUp(cloud Cloud) bool {
	switch cloud {
	case AWS:
		return enabled(a.config.AWS.LookUp)
	case GCP:
		return enabled(a.config.GCP.LookUp)
	case Azure:
		return enabled(a.config.Azure.LookUp)
	}
	return false
}

// Trusts reports whether the identity's account, project, subscription or issuer
// is one that the plane is told to trust. The plane trusts its own join tokens.
func (a *Attestor) Trusts(id registration.Identity) (trusted bool) {
	switch {
	case id.AWS != nil:
		_, trusted = a.aws.accounts[awsAccountKey{id.AWS.Partition, id.AWS.Account}]
	case id.GCP != nil:
		trusted = a.gcp.trusts(id.GCP)
	case id.Azure != nil:
		_, trusted = a.azure.subscription(id.Azure.Subscription)
	case id.JWT != nil:
		_, trusted = a.jwt.issuers[id.JWT.Issuer]
	default:
		trusted = id.JoinToken != nil
	}
	return trusted
}

// Rebind says when an identity may move to a new key.
func (a *Attestor) Rebind() Rebind { return a.config.Rebind }

// httpClient returns the client for clouds and issuers, which follows no redirect.
func (c Config) httpClient() *http.Client {
	transport := c.Transport
	if transport == nil {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		roots.AppendCertsFromPEM([]byte(c.EndpointRoots))
		transport = &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
			MaxIdleConnsPerHost: quotaSlots,
			IdleConnTimeout:     time.Minute,
		}
	}
	return &http.Client{
		Transport:     transport,
		Timeout:       requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// download returns the body and headers of a successful GET.
func download(ctx context.Context, client *http.Client, url string, limit int) ([]byte, http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, nil, fmt.Errorf("%s answered %s", url, response.Status)
	}
	body, err := readAtMost(response.Body, limit)
	return body, response.Header, err
}

func readAtMost(reply io.Reader, limit int) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(reply, int64(limit)+1))
	if len(body) > limit {
		return nil, fmt.Errorf("the reply is longer than %d bytes", limit)
	}
	return body, err
}
