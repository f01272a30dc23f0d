package attest

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	intermediateLifetime = 24 * time.Hour
	maxCertificate       = 16 << 10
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

	mu   sync.Mutex
	last map[string]*x509.Certificate
}

func newAzureIssuers(client *http.Client, mirror string) *azureIssuers {
	return &azureIssuers{
		client: client, mirror: strings.TrimSuffix(mirror, "/"), fetched: newMemo[string, *x509.Certificate](intermediateLifetime),
		fetches: rate.NewLimiter(1, 16), last: map[string]*x509.Certificate{},
	}
}

// of returns a certificate's issuer from the first of its places that answers, or nil if it names none that is allowed.
func (i *azureIssuers) of(ctx context.Context, child *x509.Certificate) (*x509.Certificate, error) {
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
		issuer, err := i.fetched.get(ctx, place, func(ctx context.Context) (*x509.Certificate, error) { return i.fetchOrLast(ctx, place) })
		if err == nil {
			return issuer, nil
		}
		failure = cmp.Or(failure, orUnavailable(err, "give the plane a route to "+place+", or set azure.intermediates", "cannot fetch the issuer of the document's signer"))
	}
	return nil, failure
}

func (i *azureIssuers) fetchOrLast(ctx context.Context, place string) (*x509.Certificate, error) {
	issuer, err := i.fetch(ctx, place)
	i.mu.Lock()
	defer i.mu.Unlock()
	if err == nil {
		i.last[place] = issuer
	}
	if last := i.last[place]; last != nil {
		return last, nil
	}
	return nil, err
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
