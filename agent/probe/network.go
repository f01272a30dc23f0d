package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	userAgent      = "onboarding-agent-probe"
	maxHeaderBytes = 64 << 10
	maxRedirects   = 10
)

var errTimeout = errors.New("no answer within the probe's timeout")

// attempt probes once.
func attempt(ctx context.Context, spec *onboardingv1.Probe, options Options) error {
	var what string
	var err error
	switch method := spec.GetMethod().(type) {
	case *onboardingv1.Probe_Http:
		address := options.address(method.Http.GetHost(), method.Http.GetPort())
		what, err = "HTTP probe of "+address, checkHTTP(ctx, options.dial, address, method.Http)
	case *onboardingv1.Probe_Tcp:
		address := options.address(method.Tcp.GetHost(), method.Tcp.GetPort())
		what, err = "TCP probe of "+address, checkTCP(ctx, options.dial, address)
	case *onboardingv1.Probe_Grpc:
		address := options.address("", method.Grpc.GetPort())
		what, err = "gRPC probe of "+address, checkGRPC(ctx, options.dial, address, method.Grpc.GetService())
	case *onboardingv1.Probe_Exec_:
		what, err = "exec probe", options.Network.Do(func() error { return checkCommand(ctx, method.Exec.GetCommand(), options) })
	}
	if err != nil {
		return fmt.Errorf("the %s fails: %w", what, cause(err))
	}
	return nil
}

// cause drops what differs between two failures of one kind, such as the local port.
func cause(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
		return errTimeout
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("cannot resolve %s", dns.Name)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	// A URL's query may hold a secret.
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err
	}
	return err
}

// Port returns the port of a probe that dials, and leaves the choice of address to the host.
func Port(spec *onboardingv1.Probe) (uint16, bool) {
	port := cmp.Or(spec.GetHttp().GetPort(), spec.GetTcp().GetPort(), spec.GetGrpc().GetPort())
	if port == 0 || port > math.MaxUint16 {
		return 0, false
	}
	return uint16(port), spec.GetHttp().GetHost()+spec.GetTcp().GetHost() == ""
}

func (o Options) address(host string, port uint32) string {
	if host == "" && o.Target.IsValid() {
		return o.Target.String()
	}
	return net.JoinHostPort(strings.Trim(cmp.Or(host, "localhost"), "[]"), strconv.FormatUint(uint64(port), 10))
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

func (o Options) dial(ctx context.Context, network, address string) (net.Conn, error) {
	return o.Network.Dial(ctx, *o.Dialer, network, address)
}

func checkTCP(ctx context.Context, dial dialFunc, address string) error {
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func checkHTTP(ctx context.Context, dial dialFunc, address string, spec *onboardingv1.Probe_HTTP) error {
	scheme := "http://"
	if spec.GetHttps() {
		scheme = "https://"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+address+"/"+strings.TrimPrefix(spec.GetPath(), "/"), nil)
	if err != nil {
		return err
	}
	for _, header := range spec.GetHeaders() {
		request.Header.Add(header.GetName(), header.GetValue())
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	request.Header.Set("User-Agent", cmp.Or(request.UserAgent(), userAgent))
	client := http.Client{
		// This transport has no Proxy, whatever the environment says.
		Transport: &http.Transport{
			DialContext:            dial,
			TLSClientConfig:        &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // As in Kubernetes: the question is readiness, not identity.
			DisableKeepAlives:      true,
			MaxResponseHeaderBytes: maxHeaderBytes,
		},
		CheckRedirect: followOnSameHost,
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode < http.StatusOK || response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("status %d", response.StatusCode)
	}
	return nil
}

// followOnSameHost is Kubernetes' rule: a redirect to another host is a pass.
func followOnSameHost(next *http.Request, earlier []*http.Request) error {
	if next.URL.Hostname() != earlier[0].URL.Hostname() {
		return http.ErrUseLastResponse
	}
	if len(earlier) >= maxRedirects {
		return fmt.Errorf("%d redirects in a row", maxRedirects)
	}
	return nil
}

func checkGRPC(ctx context.Context, dial dialFunc, address, service string) error {
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(), grpc.WithUserAgent(userAgent),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return dial(ctx, "tcp", address)
		}))
	if err != nil {
		return err
	}
	defer conn.Close()
	response, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{Service: service})
	switch code := status.Code(err); {
	case code == codes.DeadlineExceeded:
		return errTimeout
	case code == codes.Unavailable:
		return errors.New("no plaintext gRPC server answers there")
	case code == codes.Unimplemented:
		return errors.New("the server has no grpc.health.v1.Health service")
	case code == codes.NotFound:
		return fmt.Errorf("the server does not know service %q", service)
	case err != nil:
		return fmt.Errorf("code %s", code)
	case response.GetStatus() != healthpb.HealthCheckResponse_SERVING:
		return fmt.Errorf("status %s", response.GetStatus())
	}
	return nil
}
