package identity

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
)

const (
	// azureAPI is old enough for every Azure cloud to serve it.
	azureAPI = "?api-version=2021-02-01"
	// Azure allows a VM five requests a second, shared by all its processes.
	azureRate, azureBurst = 2, 2
	// azureNonceAttempts allows for a service that answers from its cache.
	azureNonceAttempts = 3
)

// azureMetadata is Azure's Instance Metadata Service.
type azureMetadata struct {
	transport *metadataTransport
	limiter   *rate.Limiter
	// name is the VM's name in scheduled events, once known.
	name atomic.Pointer[string]
	// public is the last good answer about Standard-SKU public addresses, by private address.
	public                atomic.Pointer[map[string]string]
	approves, needsPublic bool
}

type azureInstance struct {
	Compute struct{ VMID, Name, ResourceID, Location, Zone string }
	Network struct{ Interface []azureInterface }
}

func newAzure(config Config) (*azureMetadata, error) {
	transport, err := newMetadataTransport(config, cmp.Or(config.Endpoint, linkLocalEndpoint))
	if err != nil {
		return nil, err
	}
	return &azureMetadata{transport: transport, limiter: rate.NewLimiter(azureRate, azureBurst),
		approves: config.ApproveEvents, needsPublic: config.NeedsPublicAddress}, nil
}

// fetch makes one request, which is a POST if there is something to send. The status is zero if there was no reply.
func (a *azureMetadata) fetch(ctx context.Context, item string, send []byte, timeout time.Duration) (body []byte, status int, err error) {
	if err := a.limiter.Wait(ctx); err != nil {
		return nil, 0, err
	}
	method := http.MethodGet
	if send != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, a.transport.endpoint.JoinPath("metadata").String()+"/"+item, bytes.NewReader(send))
	if err != nil {
		return nil, 0, err
	}
	request.Header.Set("Metadata", "true")
	response, err := a.transport.client(timeout).Do(request)
	if err != nil {
		return nil, 0, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("it answered %s", response.Status)
	}
	return body, response.StatusCode, err
}

// azureGet reads an item, and retries the statuses that Azure gives while a VM
// boots, while the service is updated and when it throttles.
func azureGet[T any](ctx context.Context, a *azureMetadata, item string, timeout time.Duration) (T, error) {
	var reply T
	name, _, _ := strings.Cut(item, "?")
	for retries := 0; ; retries++ {
		body, status, err := a.fetch(ctx, item, nil, timeout)
		if err == nil {
			if err = json.Unmarshal(body, &reply); err == nil {
				return reply, nil
			}
		}
		transient := status == http.StatusNotFound || status == http.StatusGone ||
			status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
		delay := backoff.Delay(retries, time.Second, metadataBudget)
		if !transient || delay >= metadataBudget/2 || !backoff.Sleep(ctx, delay) {
			return reply, a.transport.failure("Azure", name, err)
		}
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
	document, err := a.document(ctx, digest.AzureNonce())
	if err != nil {
		return nil, err
	}
	return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Azure{Azure: &onboardingv1.AzureEvidence{
		Document:   document,
		ResourceId: instance.Compute.ResourceID,
	}}}, nil
}

// document asks again for one that lacks the nonce. The last is returned as it is, for the plane to judge.
func (a *azureMetadata) document(ctx context.Context, nonce string) (string, error) {
	for attempt := 1; ; attempt++ {
		attested, err := azureGet[struct{ Signature string }](ctx, a, "attested/document"+azureAPI+"&nonce="+nonce, metadataTimeout)
		signed, _ := base64.StdEncoding.DecodeString(attested.Signature)
		if err != nil || attempt == azureNonceAttempts || bytes.Contains(signed, []byte(nonce)) {
			return attested.Signature, err
		}
		backoff.Sleep(ctx, time.Second)
	}
}
