// Package attest decides who a host is. It verifies the proofs of AWS, Google
// Cloud, Azure and OIDC issuers, and asks each cloud's API for the facts that
// a proof does not carry. It believes nothing else that a host says, and calls
// no management API for a proof that is not both genuine and trusted.
package attest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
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

// Attestor verifies proofs. It is safe for concurrent use.
type Attestor struct {
	config    Config
	verifiers []verifier
	facts     *memo[lookUpKey, Attested]
}

// lookUpKey holds the whole identity, since a look-up passes on what the proof said.
type lookUpKey struct{ identity, hint string }

// New returns an attestor. It does not use the network, so a cloud that is
// down, or credentials that are missing, never keep the plane from starting.
func New(ctx context.Context, config Config) (*Attestor, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	client := config.httpClient()
	aws, awsErr := newAWS(config.AWS, client)
	azure, azureErr := newAzure(config.Azure, client)
	jwt, jwtErr := newJWT(config.JWT, client)
	if err := errors.Join(awsErr, azureErr, jwtErr); err != nil {
		return nil, err
	}
	return &Attestor{config: config, facts: newMemo[lookUpKey, Attested](factsLifetime), verifiers: []verifier{
		aws,
		newECS(aws),
		newGCP(ctx, config.GCP, client),
		azure,
		jwt,
	}}, nil
}

// Verify checks that a proof is genuine, fresh, meant for this plane and from a
// trusted source. Its errors are refusals.
func (a *Attestor) Verify(ctx context.Context, planeName string, digest onboardingv1.Digest, evidence *onboardingv1.Evidence) (Attested, error) {
	return a.verify(ctx, proof{planeName: planeName, digest: digest, evidence: evidence, now: time.Now()})
}

// VerifyEnrolled is Verify for a host whose key is enrolled. Strangers cannot use up its share of a cloud's quota.
func (a *Attestor) VerifyEnrolled(ctx context.Context, planeName string, digest onboardingv1.Digest, evidence *onboardingv1.Evidence) (Attested, error) {
	return a.verify(ctx, proof{planeName: planeName, digest: digest, evidence: evidence, now: time.Now(), enrolled: true})
}

func (a *Attestor) verify(ctx context.Context, p proof) (Attested, error) {
	if size := proto.Size(p.evidence); size > maxEvidence {
		return Attested{}, tooLarge("the proof has %d bytes, and the limit is %d", size, maxEvidence)
	}
	for _, v := range a.verifiers {
		if !v.takes(p.evidence) {
			continue
		}
		host, err := v.verify(ctx, p)
		if err == nil && host.Kind == nil {
			host.Kind = v.kind()
		}
		return host, err
	}
	return Attested{}, malformed("the host sent no proof from a cloud or an issuer")
}

// LookUp confirms with the cloud's API that the host exists and runs, and adds
// what the API says of it. A host that cannot be looked up is returned as it is.
// Errors are refusals, and unless HasEnded says so, none proves that the host is gone.
func (a *Attestor) LookUp(ctx context.Context, host Attested) (Attested, error) {
	cloud, isCloud := a.verifierOf(host.Identity).(cloudVerifier)
	if !isCloud || !cloud.setup().LooksUp {
		return host, nil
	}
	if !a.Trusts(host.Identity) {
		return Attested{}, untrusted("the plane does not trust the account, project or subscription of %s", host.InstanceKey())
	}
	identity, err := json.Marshal(host.Identity)
	if err != nil {
		return Attested{}, orUnavailable(err, "", "cannot look the host up")
	}
	found, err := a.facts.get(ctx, lookUpKey{string(identity), strings.ToLower(host.Hint)}, func(ctx context.Context) (Attested, error) {
		return cloud.lookUp(ctx, host)
	})
	if err != nil {
		return Attested{}, orUnavailable(err, "", "cannot look the host up")
	}
	return Attested{Kind: host.Kind, Identity: *found.Identity.DeepCopy(), Cloud: found.Cloud.DeepCopy()}, nil
}

// Renew returns what is on record of a host, brought up to date with a fresh proof of the same host. It asks no cloud.
func (a *Attestor) Renew(stored, proved Attested) Attested {
	cloud, isCloud := a.verifierOf(proved.Identity).(cloudVerifier)
	if !isCloud || stored.Cloud == nil || !stored.Cloud.LookedUp {
		return proved
	}
	return cloud.renew(Attested{Kind: proved.Kind, Identity: *stored.Identity.DeepCopy(), Cloud: stored.Cloud.DeepCopy(), Hint: proved.Hint}, proved)
}

// LooksUp reports whether the plane asks an API about hosts of an identity's kind.
func (a *Attestor) LooksUp(id registration.Identity) bool {
	cloud, isCloud := a.verifierOf(id).(cloudVerifier)
	return isCloud && cloud.setup().LooksUp
}

// Clouds says how the plane is set up for each kind of cloud host.
func (a *Attestor) Clouds() map[kind.Name]kind.Setup {
	clouds := map[kind.Name]kind.Setup{}
	for _, v := range a.verifiers {
		if cloud, isCloud := v.(cloudVerifier); isCloud {
			clouds[v.kind().Traits().Name] = cloud.setup()
		}
	}
	return clouds
}

// Trusts reports whether the identity's account, project, subscription or issuer
// is one that the plane is told to trust. The plane trusts its own join tokens.
func (a *Attestor) Trusts(id registration.Identity) bool {
	if v := a.verifierOf(id); v != nil {
		return v.trusts(id)
	}
	return kind.Token{}.Has(id)
}

// verifierOf returns nil for a join token, and for an unknown kind.
func (a *Attestor) verifierOf(id registration.Identity) verifier {
	for _, v := range a.verifiers {
		if v.kind().Has(id) {
			return v
		}
	}
	return nil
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
