package hosts

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/api/roots"
)

const (
	// maxAsks is how many sidecars are asked at once, and maxAskPorts at how many ports each.
	maxAsks     = 16
	maxAskPorts = 3
)

// question is how to ask one host's sidecar whether it is there.
type question struct {
	address netip.Addr
	ports   []uint16
	// The certificate must have this SPIFFE id, and chain to one of these PEM roots.
	identity string
	roots    []byte
}

type answer struct {
	host     types.UID
	answered bool
	at       time.Time
}

// asker asks sidecars in the background, a few at a time.
type asker struct {
	timeout time.Duration
	// prepare returns the question for a host, if it can be asked.
	prepare func(context.Context, Member) (question, bool)

	mu      sync.Mutex
	waiting []Member
	asking  map[types.UID]bool
	workers int
	answers []answer
}

// queue replaces the hosts that wait to be asked.
func (a *asker) queue(ctx context.Context, hosts []Member) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiting = slices.DeleteFunc(hosts, func(m Member) bool { return a.asking[m.Registration.UID] })
	for range min(len(a.waiting), maxAsks-a.workers) {
		a.workers++
		go a.work(ctx)
	}
}

func (a *asker) take() (answers []answer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	answers, a.answers = a.answers, nil
	return answers
}

func (a *asker) work(ctx context.Context) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(a.waiting) > 0 {
		m := a.waiting[0]
		uid := m.Registration.UID
		a.waiting, a.asking[uid] = a.waiting[1:], true
		a.mu.Unlock()
		q, possible := a.prepare(ctx, m)
		answered := possible && q.ask(ctx, a.timeout)
		a.mu.Lock()
		delete(a.asking, uid)
		a.answers = append(a.answers, answer{host: uid, answered: answered, at: time.Now()})
	}
	a.workers--
}

func (q question) ask(ctx context.Context, timeout time.Duration) bool {
	return slices.ContainsFunc(q.ports, func(port uint16) bool {
		ctx, cancel := context.WithTimeout(ctx, timeout/time.Duration(len(q.ports)))
		defer cancel()
		return q.askAt(ctx, netip.AddrPortFrom(q.address, port))
	})
}

// askAt sends a TLS hello as a sidecar would. Envoy proves its identity before it needs the caller's, and nothing reaches the application.
func (q question) askAt(ctx context.Context, at netip.AddrPort) bool {
	proved := false
	dialer := tls.Dialer{Config: &tls.Config{
		NextProtos: []string{"istio"}, MinVersion: tls.VersionTLS12,
		InsecureSkipVerify: true, //nolint:gosec // A SPIFFE certificate has no DNS name, so VerifyConnection checks it.
		VerifyConnection:   func(state tls.ConnectionState) error { return q.verify(state.PeerCertificates) },
		// This comes after the peer has shown that it holds the key. Under TLS 1.2 the handshake then fails, for want of our certificate.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			proved = true
			return new(tls.Certificate), nil
		},
	}}
	conn, err := dialer.DialContext(ctx, "tcp", at.String())
	if err == nil {
		_ = conn.Close()
	}
	return err == nil || proved
}

func (q question) verify(chain []*x509.Certificate) error {
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: roots.Pool(chain[1:])}
	options.Roots.AppendCertsFromPEM(q.roots)
	if _, err := chain[0].Verify(options); err != nil {
		return err
	}
	if !slices.ContainsFunc(chain[0].URIs, func(id *url.URL) bool { return id.String() == q.identity }) {
		return errors.New("another workload answers at the host's address")
	}
	return nil
}

// MayDial reports whether the plane may dial an address, which is only a host's claim.
func MayDial(address netip.Addr, ranges []netip.Prefix, own []net.Addr) bool {
	isOwn := func(each net.Addr) bool {
		prefix, _ := netip.ParsePrefix(each.String())
		return prefix.Addr() == address
	}
	// A range as wide as the internet does not cover loopback.
	covers := func(allowed netip.Prefix) bool {
		return allowed.Contains(address) && allowed.Addr().IsLoopback() == address.IsLoopback()
	}
	// Clouds put their metadata services at these, outside the link-local ranges.
	metadata := []string{"fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254", "168.63.129.16", "100.100.100.200"}
	return (address.IsGlobalUnicast() || address.IsLoopback()) && !slices.Contains(metadata, address.String()) &&
		slices.ContainsFunc(ranges, covers) && !slices.ContainsFunc(own, isOwn)
}
