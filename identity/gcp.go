package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"cloud.google.com/go/compute/metadata"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
)

// gcpLongPoll is how long one wait for preemption lasts. Maintenance, which is
// announced much earlier, is asked about between waits.
const gcpLongPoll = 30 * time.Second

// gcpIPv6Host is the metadata server of an instance that has no IPv4.
const gcpIPv6Host = "[fd20:ce::254]"

// gcpMetadata is Compute Engine's metadata server.
type gcpMetadata struct {
	transport      *metadataTransport
	client, waiter *metadata.Client
}

func newGCP(config Config) (*gcpMetadata, error) {
	endpoint := linkLocalEndpoint
	if host := os.Getenv("GCE_METADATA_HOST"); host != "" {
		endpoint = "http://" + host
	}
	transport, err := newMetadataTransport(config, cmp.Or(config.Endpoint, endpoint))
	if err != nil {
		return nil, err
	}
	if config.Endpoint == "" && endpoint == linkLocalEndpoint {
		transport.fallback = gcpIPv6Host
	}
	return &gcpMetadata{transport, metadata.NewClient(transport.client(metadataTimeout)), metadata.NewClient(transport.client(0))}, nil
}

func (g *gcpMetadata) get(ctx context.Context, item string) (string, error) {
	text, err := g.client.GetWithContext(ctx, item)
	if err != nil {
		// The client's own error would name the address that the transport replaced.
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err
		}
		name, _, _ := strings.Cut(item, "?")
		return "", g.transport.failure("GCE", name, err)
	}
	return strings.TrimSpace(text), nil
}

func gcpUndefined(err error) bool {
	var undefined metadata.NotDefinedError
	return errors.As(err, &undefined)
}

func (g *gcpMetadata) evidence(ctx context.Context, planeName string, digest onboardingv1.Digest) (*onboardingv1.Evidence, error) {
	query := url.Values{"audience": {digest.GCPAudience(planeName)}, "format": {"full"}}
	token, err := g.get(ctx, "instance/service-accounts/default/identity?"+query.Encode())
	if gcpUndefined(err) {
		return nil, errors.New("this instance has no service account, so Google issues it no identity token; attach one, which needs no roles")
	}
	// Google documents no status for that case, and users have reported these too.
	if refusal, ok := errors.AsType[*metadata.Error](err); ok && (refusal.Code == http.StatusBadRequest || refusal.Code == http.StatusForbidden) {
		return nil, fmt.Errorf("%w; check that the instance has a service account, and that it is enabled", err)
	}
	if err != nil {
		return nil, err
	}
	return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Gcp{Gcp: &onboardingv1.GCPEvidence{Token: token}}}, nil
}

func (g *gcpMetadata) describe(ctx context.Context) (Host, error) {
	id, err := g.get(ctx, "instance/id")
	if err != nil {
		return Host{}, err
	}
	zone, err := g.get(ctx, "instance/zone")
	if err != nil {
		return Host{}, err
	}
	host, zone := Host{InstanceID: id}, path.Base(zone)
	if end := strings.LastIndexByte(zone, '-'); end > 0 {
		host.Locality = zone[:end] + "/" + zone
	}
	for _, item := range []struct {
		path  string
		reach onboardingv1.Address_Type
	}{
		{"ip", onboardingv1.Address_TYPE_VPC},
		{"access-configs/0/external-ip", onboardingv1.Address_TYPE_INTERNET},
		{"ipv6s", onboardingv1.Address_TYPE_VPC},
	} {
		name := "instance/network-interfaces/0/" + item.path
		text, err := g.get(ctx, name)
		if err != nil && !gcpUndefined(err) {
			return Host{}, err
		}
		first, _, _ := strings.Cut(text, "\n")
		if err := host.addAddress(first, item.reach); err != nil {
			return Host{}, g.transport.failure("GCE", name, err)
		}
	}
	return host, nil
}

// notice leaves out live migration, which the host survives. A stop for maintenance names no time, so it counts at once, though a GPU's comes an hour ahead.
func (g *gcpMetadata) notice(ctx context.Context, _ bool) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataBudget)
	defer cancel()
	preempted, preemptedErr := g.get(ctx, "instance/preempted")
	if preempted == "TRUE" {
		return "Compute Engine has preempted this instance", nil
	}
	event, err := g.get(ctx, "instance/maintenance-event")
	if event == "TERMINATE_ON_HOST_MAINTENANCE" {
		return fmt.Sprintf("Compute Engine will stop this instance for maintenance (%s)", event), nil
	}
	return "", cmp.Or(preemptedErr, err)
}

func (g *gcpMetadata) idle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, gcpLongPoll)
	defer cancel()
	// Any error shows again when the notice is asked for.
	_ = g.waiter.SubscribeWithContext(ctx, "instance/preempted", func(ctx context.Context, value string, _ bool) error {
		if strings.TrimSpace(value) == "TRUE" {
			cancel()
		}
		// A server that does not hold the request must not be asked in a tight loop.
		backoff.Sleep(ctx, noticeInterval)
		return ctx.Err()
	})
}
