package link

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/config"
)

const connectTimeout = 15 * time.Second

// Route is the way to the plane.
type Route struct {
	Endpoint config.Endpoint
	Dialer   *net.Dialer
}

// Name is the name by which the host knows the plane.
func (r Route) Name() string {
	if security := r.Endpoint.Security.TLS; security != nil {
		return security.SNI
	}
	return r.Endpoint.Host
}

// Proxy returns the HTTP proxy that the environment names for the plane, or nil.
func (r Route) Proxy() (*url.URL, error) {
	return http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: r.Endpoint.Address()}})
}

// Dial opens a TCP connection to the plane, through the proxy if there is one.
func (r Route) Dial(ctx context.Context) (net.Conn, error) {
	proxy, err := r.Proxy()
	switch {
	case err != nil || proxy != nil && proxy.Scheme != "http" && proxy.Scheme != "https":
		// The value may hold a password.
		return nil, &Failure{Reason: Unreachable, Check: check.Proxy,
			Message: "HTTPS_PROXY is not an http:// or https:// URL", Fix: "correct it, or add the plane to NO_PROXY"}
	case proxy == nil:
		return r.Dialer.DialContext(ctx, "tcp", r.Endpoint.Address())
	}
	conn, err := r.dialThrough(ctx, proxy)
	if err != nil {
		return nil, &Failure{
			Reason: Unreachable, Check: check.Proxy,
			Message: fmt.Sprintf("cannot reach the plane at %s through proxy %s: %v", r.Endpoint.Address(), proxy.Host, err),
			Fix:     "have the proxy allow CONNECT to the plane's port, or add the plane to NO_PROXY; the agent keeps retrying",
		}
	}
	return conn, nil
}

func (r Route) dialThrough(ctx context.Context, proxy *url.URL) (net.Conn, error) {
	raw, err := r.Dialer.DialContext(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), proxy.Scheme)))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	conn := raw
	if proxy.Scheme == "https" {
		conn = tls.Client(raw, &tls.Config{ServerName: proxy.Hostname(), MinVersion: tls.VersionTLS12})
	}
	if err := connect(conn, r.Endpoint.Address(), proxy.User); err != nil {
		_ = raw.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return conn, nil
}

func connect(proxy net.Conn, target string, user *url.Userinfo) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(proxy); err != nil {
		return err
	}
	// The plane says nothing until the agent has, so the buffer takes no more than the answer.
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(proxy, 64<<10)), request) //nolint:bodyclose // The body is the tunnel.
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}

// Secure verifies the plane on a connection, unless the configuration says to do without TLS. A failure closes it.
func (r Route) Secure(ctx context.Context, conn net.Conn, trust Trust) (net.Conn, error) {
	security := r.Endpoint.Security.TLS
	if security == nil {
		return conn, nil
	}
	secured := tls.Client(conn, &tls.Config{
		ServerName: security.SNI, NextProtos: []string{"h2"}, MinVersion: tls.VersionTLS12,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection takes its place, since it can use pins.
		VerifyConnection: func(state tls.ConnectionState) error {
			if security.InsecureSkipVerify {
				return nil
			}
			return trust.verify(state.PeerCertificates, security.SNI, time.Now())
		},
	})
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
			return nil, &Failure{
				Reason: Unreachable, Check: check.TLS, Message: "what answers at " + r.Endpoint.Address() + " does not speak TLS",
				Fix: "check that this is the plane's port; the agent keeps retrying",
			}
		}
		return nil, err
	}
	return secured, nil
}

func (r Route) open(ctx context.Context, trust Trust) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := r.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return r.Secure(ctx, conn, trust)
}

// authority is what a gateway routes by.
func (r Route) authority() string {
	return config.Endpoint{Host: r.Name(), Port: r.Endpoint.Port}.Address()
}
