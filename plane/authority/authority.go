// Package authority is the plane's own identity: its CA, its serving
// certificate and the roots by which hosts verify it, all replaced while it runs.
package authority

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/api/roots"
)

const reloadInterval = time.Second

// Options say where the certificate and roots come from.
type Options struct {
	Namespace string
	// Endpoint is the advertised host:port, and Names is each name of the plane.
	Endpoint string
	Names    []string
	// PropagationDelay is only advertised.
	PropagationDelay time.Duration
	TLS
}

// TLS says how the plane departs from serving a certificate of its own CA.
type TLS struct {
	// CertFile and KeyFile are used in place of the plane's own CA.
	CertFile, KeyFile string
	// Plaintext means that a gateway ends TLS.
	Plaintext bool
	// TrustBundleFile holds the roots of the advertised endpoint.
	TrustBundleFile string
}

func (o Options) ownCA() bool { return o.CertFile == "" && !o.Plaintext }

// Authority holds the current certificate and roots.
type Authority struct {
	options Options
	current atomic.Pointer[identity]
}

type identity struct {
	certificate *tls.Certificate
	advertised  Advertisement
	// The CA that issued the certificate, and when.
	issuer ca
	issued time.Time
}

// Open loads the plane's identity, making its CA on first use, and advertises it.
func Open(ctx context.Context, live client.Client, options Options) (*Authority, error) {
	if options.ownCA() {
		if err := ensureSecret(ctx, live, options.Namespace); err != nil {
			return nil, err
		}
	}
	a := &Authority{options: options}
	a.current.Store(new(identity))
	if err := a.reload(ctx, live); err != nil {
		return nil, err
	}
	if err := a.current.Load().advertised.publish(ctx, live, live, options.Namespace); err != nil {
		return nil, fmt.Errorf("cannot publish the plane's address: %w", err)
	}
	return a, nil
}

// Certificate is a tls.Config's GetCertificate.
func (a *Authority) Certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return a.current.Load().certificate, nil
}

// TrustBundle returns the PEM roots of the advertised endpoint. Empty means the system's.
func (a *Authority) TrustBundle() []byte { return a.current.Load().advertised.TrustBundle }

// Advertisement returns what the plane publishes.
func (a *Authority) Advertisement() Advertisement { return a.current.Load().advertised }

// Follow reloads until ctx ends, keeping the last good identity.
func (a *Authority) Follow(ctx context.Context, cached client.Client, leading func() bool, log *slog.Logger) {
	ticker := time.NewTicker(reloadInterval)
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		before := a.TrustBundle()
		err := a.reload(ctx, cached)
		if apierrors.IsNotFound(err) {
			err = a.putBack(ctx, cached, log)
		}
		if !bytes.Equal(before, a.TrustBundle()) {
			log.Info("the plane's roots changed", "roots", roots.Fingerprints(a.TrustBundle()))
		}
		if err == nil && leading() {
			err = a.current.Load().advertised.publish(ctx, cached, cached, a.options.Namespace)
		}
		if err != nil && !failing {
			log.Error("cannot refresh the plane's certificate; the last good one stays", "error", err)
		}
		failing = err != nil
	}
}

// putBack stores the CA again after its Secret was deleted, as by a tool that prunes what it did not make.
func (a *Authority) putBack(ctx context.Context, cluster client.Writer, log *slog.Logger) error {
	err := storeSecret(ctx, cluster, a.options.Namespace, a.current.Load().issuer)
	if err == nil {
		log.Warn("the Secret of the plane's CA was deleted, so this replica has stored it again; to replace the CA, run `onboarding-plane ca rotate`",
			"secret", SecretName)
	}
	return client.IgnoreAlreadyExists(err)
}

func (a *Authority) reload(ctx context.Context, reader client.Reader) error {
	next := *a.current.Load()
	next.advertised = Advertisement{Endpoint: a.options.Endpoint, PropagationDelay: a.options.PropagationDelay, ShortLines: true}
	switch {
	case a.options.ownCA():
		secret, err := readSecret(ctx, reader, a.options.Namespace)
		if err != nil {
			return err
		}
		if !maps.EqualFunc(next.issuer, secret.Data, bytes.Equal) || time.Since(next.issued) > leafLifetime/3 {
			next.issuer, next.issued = secret.Data, time.Now()
			if next.certificate, err = next.issuer.issue(a.options.Names, next.issued); err != nil {
				return err
			}
		}
		next.advertised.TrustBundle, next.advertised.PresentsRoot = next.issuer.bundle(), true
	case a.options.CertFile != "":
		pair, err := tls.LoadX509KeyPair(a.options.CertFile, a.options.KeyFile)
		if err != nil {
			return fmt.Errorf("cannot load --tls-cert and --tls-key: %w", err)
		}
		next.certificate = &pair
	}
	if a.options.TrustBundleFile != "" {
		bundle, err := os.ReadFile(a.options.TrustBundleFile)
		if err == nil {
			_, err = roots.Parse(bundle)
		}
		if err != nil {
			return fmt.Errorf("cannot use --trust-bundle %s: %w", a.options.TrustBundleFile, err)
		}
		next.advertised.TrustBundle, next.advertised.PresentsRoot = bundle, false
	}
	a.current.Store(&next)
	return nil
}
