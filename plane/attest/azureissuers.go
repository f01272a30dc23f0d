package attest

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Some servers speak only HTTP, so a copy that has not been verified may be anybody's, and is soon fetched again.
	unverifiedLifetime = 10 * time.Minute
	maxCertificate     = 16 << 10
	// Real certificates name two places. A forged one must not use up the ration of fetches.
	maxIssuerURLs = 3
)

// The only places from which a certificate may have its issuer fetched. China's signers are DigiCert's.
var issuerURLPattern = regexp.MustCompile(`^https?://(?:(?:www|caissuers)\.microsoft\.com(/pkiops/certs)|cacerts\.(?:digicert\.com|digicert\.cn|geotrust\.com))(/(?:[\w.-]|%20){1,120}\.crt)$`)

// azureIssuers fetches the intermediates that Azure's documents leave out. What it fetches counts only if it chains to a root.
type azureIssuers struct {
	client *http.Client
	// mirror, if set, replaces every server.
	mirror  string
	fetched *memo[string, *x509.Certificate]
	// The certificate that names a URL is unverified, so fetches are rationed.
	fetches *rate.Limiter

	mu sync.Mutex
	// verified holds intermediates by their subject, so that joins outlast the servers.
	verified map[string]keptIssuer
}

// keptIssuer is good until the first certificate of its chain expires. After that, the same issuer may have another chain.
type keptIssuer struct {
	certificate *x509.Certificate
	expires     time.Time
}

func newAzureIssuers(client *http.Client, mirror string) *azureIssuers {
	return &azureIssuers{
		client: client, mirror: strings.TrimSuffix(mirror, "/"), fetched: newMemo[string, *x509.Certificate](unverifiedLifetime),
		fetches: rate.NewLimiter(1, 16), verified: map[string]keptIssuer{},
	}
}

// of returns a certificate's issuer: the one that is kept, or else that from the first of its places that answers.
// It returns nil if the certificate names no place that is allowed.
func (i *azureIssuers) of(ctx context.Context, child *x509.Certificate) (*x509.Certificate, error) {
	if issuer := i.kept(child); issuer != nil {
		return issuer, nil
	}
	var failure error
	for _, named := range child.IssuingCertificateURL[:min(len(child.IssuingCertificateURL), maxIssuerURLs)] {
		match := issuerURLPattern.FindStringSubmatch(named)
		if match == nil {
			continue
		}
		// Only this server is known to speak TLS too.
		place := strings.Replace(named, "http://www.microsoft.com/", "https://www.microsoft.com/", 1)
		if i.mirror != "" {
			place = i.mirror + match[1] + match[2]
		}
		issuer, err := i.fetched.get(ctx, place, func(ctx context.Context) (*x509.Certificate, error) { return i.fetch(ctx, place) })
		if err == nil {
			return issuer, nil
		}
		failure = cmp.Or(failure, orUnavailable(err, "give the plane a route to "+place+", or set azure.intermediates",
			"cannot fetch the issuer of the document's signer"))
	}
	return nil, failure
}

// keep remembers the intermediates of a chain that has led from a trusted host's document to a root.
func (i *azureIssuers) keep(chain []*x509.Certificate) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for n := 1; n < len(chain)-1; n++ {
		first := slices.MinFunc(chain[n:], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		i.verified[string(chain[n].RawSubject)] = keptIssuer{chain[n], first.NotAfter}
	}
}

func (i *azureIssuers) kept(child *x509.Certificate) *x509.Certificate {
	i.mu.Lock()
	issuer, found := i.verified[string(child.RawIssuer)]
	i.mu.Unlock()
	if !found || time.Now().After(issuer.expires) || child.CheckSignatureFrom(issuer.certificate) != nil {
		return nil
	}
	return issuer.certificate
}

func (i *azureIssuers) fetch(ctx context.Context, place string) (*x509.Certificate, error) {
	if !i.fetches.Allow() {
		return nil, errors.New("too many certificates have been asked for")
	}
	der, _, err := download(ctx, i.client, place, maxCertificate)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
