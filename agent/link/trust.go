package link

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/api/jointoken"
	"mesh.internal/onboarding/api/roots"
)

// Trust is what the plane's certificate must chain to. The zero value means the system's roots.
type Trust struct {
	configured, learned []*x509.Certificate
	pins                [][]byte
}

// NewTrust returns the trust of a host whose enrollment may be nil. The roots
// that the plane has sent since a token was used replace those in that token.
func NewTrust(settings config.Config, enrollment *state.Enrollment) Trust {
	t, token := Trust{configured: settings.RootCerts}, settings.Token
	if enrollment != nil && (token == nil || token.GetId() == enrollment.Token) {
		t.learned, _ = roots.Parse([]byte(enrollment.PlaneRoots))
		if t.learned != nil {
			return t
		}
	}
	t.pins = token.GetCaPins()
	for _, der := range token.GetCaCertificates() {
		if root, err := x509.ParseCertificate(der); err == nil {
			t.learned = append(t.learned, root)
		}
	}
	return t
}

func (t Trust) with(learned []*x509.Certificate) Trust {
	return Trust{configured: t.configured, learned: learned}
}

func (t Trust) verify(presented []*x509.Certificate, name string, now time.Time) error {
	leaf := presented[0]
	options := x509.VerifyOptions{DNSName: name, Intermediates: roots.Pool(presented[1:]), CurrentTime: now}
	if anchors := slices.Concat(t.configured, t.learned); len(anchors)+len(t.pins) > 0 {
		for _, candidate := range presented[1:] {
			if slices.ContainsFunc(t.pins, func(pin []byte) bool { return bytes.Equal(pin, jointoken.Pin(candidate)) }) {
				anchors = append(anchors, candidate)
			}
		}
		options.Roots = roots.Pool(anchors)
	}
	_, err := leaf.Verify(options)
	if err == nil {
		return nil
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		if early := invalid.Cert.NotBefore.Sub(now); early > 0 {
			return &Failure{Reason: ClockSkew, Check: check.Clock, Fix: clockFix,
				Message: fmt.Sprintf("this host's clock is at least %s behind: by it, the plane's certificate is not valid yet", early.Round(time.Minute))}
		}
		return &Failure{Reason: ClockSkew, Check: check.Clock, Fix: "renew the plane's certificate if that has expired; otherwise " + clockFix,
			Message: fmt.Sprintf("by this host's clock, the plane's certificate expired %s ago", now.Sub(invalid.Cert.NotAfter).Round(time.Minute))}
	}
	fix := "make a new join token, or put the plane's roots in " + config.DefaultRootCertsFile + "; the agent keeps retrying"
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		fix = "use the plane's advertised name, or add this one to its --alias; the agent keeps retrying"
	}
	return &Failure{Reason: UntrustedPlane, Check: check.TLS, Message: fmt.Sprintf("the plane's certificate is not trusted: %.500v", err), Fix: fix}
}
