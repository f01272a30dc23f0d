package identity

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	// azureAPI is old enough for every Azure cloud to serve it.
	azureAPI = "?api-version=2021-02-01"
	// Azure allows a VM five requests a second, shared by all its processes.
	azureRate, azureBurst = 2, 2
	// azureEventsTimeout allows for the first call, which turns the feed on.
	azureEventsTimeout = 150 * time.Second
	// azureRebootLead is how long before a reboot or a move the host drains.
	// They are announced up to 15 minutes ahead, and may be called off.
	azureRebootLead = 2 * time.Minute
)

// azureMetadata is Azure's Instance Metadata Service.
type azureMetadata struct {
	transport *metadataTransport
	limiter   *rate.Limiter
	// name is the VM's name in scheduled events, once known.
	name atomic.Pointer[string]
}

type azureInstance struct {
	Compute struct{ VMID, Name, ResourceID, Location, Zone string }
	Network struct {
		Interface []struct {
			IPv4, IPv6 struct {
				IPAddress []struct{ PrivateIPAddress, PublicIPAddress string }
			}
		}
	}
}

type azureEvent struct {
	EventType, EventStatus, NotBefore string
	Resources                         []string
}

func newAzure(config Config) (*azureMetadata, error) {
	transport, err := newMetadataTransport(config, cmp.Or(config.Endpoint, linkLocalEndpoint))
	if err != nil {
		return nil, err
	}
	return &azureMetadata{transport: transport, limiter: rate.NewLimiter(azureRate, azureBurst)}, nil
}

// fetch makes one request. The status is zero if there was no reply.
func (a *azureMetadata) fetch(ctx context.Context, item string, timeout time.Duration) (body []byte, status int, err error) {
	if err := a.limiter.Wait(ctx); err != nil {
		return nil, 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.transport.endpoint.JoinPath("metadata").String()+"/"+item, nil)
	if err != nil {
		return nil, 0, err
	}
	request.Header.Set("Metadata", "true")
	response, err := a.transport.client(timeout).Do(request)
	if err != nil {
		return nil, 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, response.StatusCode, fmt.Errorf("it answered %s", response.Status)
	}
	body, err = io.ReadAll(response.Body)
	return body, response.StatusCode, err
}

// azureGet reads an item, and retries the statuses that Azure gives while a VM
// boots, while the service is updated and when it throttles.
func azureGet[T any](ctx context.Context, a *azureMetadata, item string, timeout time.Duration) (T, error) {
	var reply T
	name, _, _ := strings.Cut(item, "?")
	for delay := time.Second; ; delay *= 2 {
		body, status, err := a.fetch(ctx, item, timeout)
		if err == nil {
			if err = json.Unmarshal(body, &reply); err == nil {
				return reply, nil
			}
		}
		passing := status == http.StatusNotFound || status == http.StatusGone || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
		if passing && delay < metadataBudget/2 {
			if sleep(ctx, delay); ctx.Err() == nil {
				continue
			}
		}
		return reply, a.transport.failure("Azure", name, err)
	}
}

func (a *azureMetadata) instance(ctx context.Context) (azureInstance, error) {
	instance, err := azureGet[azureInstance](ctx, a, "instance"+azureAPI, metadataTimeout)
	if err != nil {
		return azureInstance{}, err
	}
	if instance.Compute.VMID == "" {
		return azureInstance{}, a.transport.failure("Azure", "instance", errors.New("the reply has no vmId"))
	}
	a.name.Store(&instance.Compute.Name)
	return instance, nil
}

func (a *azureMetadata) evidence(ctx context.Context, _ string, digest onboardingv1.Digest) (*onboardingv1.Evidence, error) {
	instance, err := a.instance(ctx)
	if err != nil {
		return nil, err
	}
	attested, err := azureGet[struct{ Signature string }](ctx, a, "attested/document"+azureAPI+"&nonce="+digest.AzureNonce(), metadataTimeout)
	if err != nil {
		return nil, err
	}
	return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Azure{Azure: &onboardingv1.AzureEvidence{
		Document:   attested.Signature,
		ResourceId: instance.Compute.ResourceID,
	}}}, nil
}

func (a *azureMetadata) describe(ctx context.Context) (Host, error) {
	instance, err := a.instance(ctx)
	if err != nil {
		return Host{}, err
	}
	host := Host{InstanceID: strings.ToLower(instance.Compute.VMID), Locality: strings.ToLower(instance.Compute.Location)}
	if zone := instance.Compute.Zone; zone != "" {
		// As Kubernetes labels Azure's nodes.
		host.Locality += "/" + host.Locality + "-" + zone
	}
	if len(instance.Network.Interface) == 0 {
		return host, nil
	}
	var private, public, private6 string
	nic := instance.Network.Interface[0]
	if addresses := nic.IPv4.IPAddress; len(addresses) > 0 {
		private, public = addresses[0].PrivateIPAddress, addresses[0].PublicIPAddress
	}
	if addresses := nic.IPv6.IPAddress; len(addresses) > 0 {
		private6 = addresses[0].PrivateIPAddress
	}
	if public == "" {
		if public, err = a.standardAddress(ctx, private); err != nil {
			return Host{}, a.transport.failure("Azure", "loadbalancer", err)
		}
	}
	if err := errors.Join(
		host.addAddress(private, onboardingv1.Address_TYPE_VPC),
		host.addAddress(public, onboardingv1.Address_TYPE_INTERNET),
		host.addAddress(private6, onboardingv1.Address_TYPE_VPC),
	); err != nil {
		return Host{}, a.transport.failure("Azure", "instance", err)
	}
	return host, nil
}

// standardAddress returns the Standard-SKU public address of a private one, or
// nothing. Azure lists those with the load balancer's.
func (a *azureMetadata) standardAddress(ctx context.Context, private string) (string, error) {
	body, status, err := a.fetch(ctx, "loadbalancer"+azureAPI, metadataTimeout)
	if status == http.StatusNotFound {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	var reply struct {
		LoadBalancer struct {
			PublicIPAddresses []struct{ FrontendIPAddress, PrivateIPAddress string }
		}
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return "", err
	}
	for _, address := range reply.LoadBalancer.PublicIPAddresses {
		if address.PrivateIPAddress == private {
			return address.FrontendIPAddress, nil
		}
	}
	return "", nil
}

// notice never approves an event, which would start it early.
func (a *azureMetadata) notice(ctx context.Context, draining bool) (string, error) {
	if a.name.Load() == nil {
		if _, err := a.instance(ctx); err != nil {
			return "", err
		}
	}
	feed, err := azureGet[struct{ Events []azureEvent }](ctx, a, "scheduledevents?api-version=2020-07-01", azureEventsTimeout)
	if err != nil {
		return "", err
	}
	for _, event := range feed.Events {
		if event.stops(*a.name.Load(), time.Now(), draining) {
			return fmt.Sprintf("Azure has scheduled a %s event for this VM", event.EventType), nil
		}
	}
	return "", nil
}

// stops reports whether the named VM should be out of service for the event.
func (e azureEvent) stops(name string, now time.Time, draining bool) bool {
	// Every VM of an availability set sees the events of all the others.
	if !slices.ContainsFunc(e.Resources, func(resource string) bool { return strings.EqualFold(resource, name) }) {
		return false
	}
	switch e.EventType {
	case "Preempt", "Terminate":
		return true
	case "Reboot", "Redeploy":
		// The event is still listed as started when the VM comes back up.
		if e.EventStatus == "Started" {
			return draining
		}
		start, err := time.Parse(time.RFC1123, e.NotBefore)
		return err != nil || start.Sub(now) <= azureRebootLead
	}
	return false
}

func (a *azureMetadata) idle(context.Context) {}
