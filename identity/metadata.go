package identity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

const (
	// linkLocalEndpoint is where all three clouds serve their metadata.
	linkLocalEndpoint = "http://169.254.169.254"
	// metadataTimeout limits one request, and metadataBudget all the requests
	// and retries that one proof or description takes.
	metadataTimeout = 5 * time.Second
	metadataBudget  = 20 * time.Second
	maxReply        = 256 << 10
	maxErrorReply   = 300
)

// metadataTransport sends every request straight to one metadata service, never
// through a proxy, and refuses replies that cannot have come from one.
type metadataTransport struct {
	endpoint *url.URL
	// fallback, if set, is the host and port to ask when the endpoint cannot be dialled. Only for requests with no body.
	fallback string
	next     http.RoundTripper
}

func newMetadataTransport(config Config, endpoint string) (*metadataTransport, error) {
	base, err := url.Parse(endpoint)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" || len(base.Path) > 1 {
		return nil, fmt.Errorf("the metadata endpoint %q is not a URL with no path, such as %s", endpoint, linkLocalEndpoint)
	}
	return &metadataTransport{endpoint: base, next: &http.Transport{
		DialContext:            config.Dial,
		DisableCompression:     true,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: 16 << 10,
	}}, nil
}

func (t *metadataTransport) client(timeout time.Duration) *http.Client {
	return &http.Client{
		Transport:     t,
		Timeout:       timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (t *metadataTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.URL.Scheme, request.URL.Host, request.Host = t.endpoint.Scheme, t.endpoint.Host, ""
	response, err := t.next.RoundTrip(request)
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" && t.fallback != "" {
		request = request.Clone(request.Context())
		request.URL.Host = t.fallback
		if other, otherErr := t.next.RoundTrip(request); otherErr == nil {
			response, err = other, nil
		}
	}
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	switch {
	case err != nil:
		return nil, err
	case len(body) > maxReply:
		return nil, fmt.Errorf("the reply is longer than %d bytes", maxReply)
	case response.StatusCode != http.StatusOK && len(body) <= maxErrorReply && json.Valid(body):
		// A service tells errors with one status apart in this way.
	case response.StatusCode != http.StatusOK:
		// Clients quote the body in their errors, and an error page can be long.
		body = []byte(http.StatusText(response.StatusCode))
	case bytes.HasPrefix(bytes.TrimSpace(body), []byte("<")):
		return nil, fmt.Errorf("the reply is HTML, so something other than the metadata service answers at %s", t.endpoint.Host)
	}
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return response, nil
}

// failure names the service and the item that an error is about.
func (t *metadataTransport) failure(service, item string, err error) error {
	return fmt.Errorf("cannot read %s from the %s metadata service at %s: %w", item, service, t.endpoint.Host, err)
}
