package identity

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"mesh.internal/onboarding/api/callerid"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
)

const (
	// Every instance has these credentials, with or without an instance profile.
	awsIdentityCredentials = "identity-credentials/ec2/security-credentials/ec2-instance" //nolint:gosec // A path.
	// awsNoticeInterval is what AWS recommends for spot notices.
	awsNoticeInterval = 5 * time.Second
	// awsSpotOverdue is how long after its time a spot notice counts. One can stay when EC2 has failed to act on it.
	awsSpotOverdue = 10 * time.Minute
)

// awsMetadata is EC2's metadata service, spoken to with session tokens only.
type awsMetadata struct {
	transport *metadataTransport
	client    *imds.Client
	warmPool  bool
	// heedsStandby is unset while a sidecar that was found running has been in Standby all along: an agent's upgrade withdraws nothing.
	heedsStandby atomic.Bool
}

func newAWS(config Config) (*awsMetadata, error) {
	endpoint := linkLocalEndpoint
	if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"), "IPv6") {
		endpoint = "http://[fd00:ec2::254]"
	}
	endpoint = cmp.Or(config.Endpoint, os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), endpoint)
	transport, err := newMetadataTransport(config, endpoint)
	if err != nil {
		return nil, err
	}
	return &awsMetadata{transport: transport, warmPool: config.WarmPool, client: imds.New(imds.Options{
		Endpoint:              endpoint,
		HTTPClient:            transport.client(metadataTimeout),
		EnableFallback:        aws.FalseTernary,
		DisableDefaultTimeout: true,
		Retryer: retry.NewStandard(func(options *retry.StandardOptions) {
			options.MaxAttempts = 5
			options.RateLimiter = ratelimit.None
			options.Retryables = append(options.Retryables,
				retry.RetryableHTTPStatusCode{Codes: map[int]struct{}{http.StatusTooManyRequests: {}}})
		}),
	})}, nil
}

func (a *awsMetadata) get(ctx context.Context, path string) (string, error) {
	reply, err := a.client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if err != nil {
		return "", a.failure(path, err)
	}
	return readText(reply.Content)
}

// optional is get for an item that the instance may not have.
func (a *awsMetadata) optional(ctx context.Context, path string) (string, error) {
	text, err := a.get(ctx, path)
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.HTTPStatusCode() == http.StatusNotFound && !sessionFailed(err) {
		return "", nil
	}
	return text, err
}

func readText(content io.ReadCloser) (string, error) {
	defer content.Close()
	text, err := io.ReadAll(content)
	return strings.TrimSpace(string(text)), err
}

// sessionFailed reports whether the request for a session token is what failed.
func sessionFailed(err error) bool { return strings.Contains(err.Error(), "getToken") }

func (a *awsMetadata) failure(item string, err error) error {
	if sessionFailed(err) {
		err = fmt.Errorf("%w; check that the instance's metadata endpoint is enabled and, in a container, that its hop limit is 2", err)
	}
	return a.transport.failure("EC2", item, err)
}

func (a *awsMetadata) evidence(ctx context.Context, _ string, digest onboardingv1.Digest) (*onboardingv1.Evidence, error) {
	const documentPath = "instance-identity/rsa2048"
	reply, err := a.client.GetDynamicData(ctx, &imds.GetDynamicDataInput{Path: documentPath})
	if err != nil {
		return nil, a.failure(documentPath, err)
	}
	document, err := readText(reply.Content)
	if err != nil {
		return nil, a.failure(documentPath, err)
	}
	region, err := a.region(ctx)
	if err != nil {
		return nil, err
	}
	credentials, err := a.credentials(ctx)
	if err != nil {
		return nil, err
	}
	evidence, err := signCallerRequest(ctx, region, credentials, digest)
	if err != nil {
		return nil, err
	}
	evidence.Document = []byte(document)
	return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Aws{Aws: evidence}}, nil
}

// signCallerRequest returns all of an AWS proof but the document.
func signCallerRequest(ctx context.Context, region callerid.Region, credentials aws.Credentials, digest onboardingv1.Digest) (*onboardingv1.AWSEvidence, error) {
	request, err := region.NewRequest(ctx, digest)
	if err != nil {
		return nil, err
	}
	body := sha256.Sum256([]byte(callerid.Body))
	if err := v4.NewSigner().SignHTTP(ctx, credentials, request, hex.EncodeToString(body[:]), "sts", region.Name, time.Now()); err != nil {
		return nil, fmt.Errorf("cannot sign the STS request: %w", err)
	}
	_, signature, _ := strings.Cut(request.Header.Get("Authorization"), "Signature=")
	return &onboardingv1.AWSEvidence{
		AccessKeyId:  credentials.AccessKeyID,
		SessionToken: credentials.SessionToken,
		AmzDate:      request.Header.Get("X-Amz-Date"),
		Signature:    signature,
	}, nil
}

func (a *awsMetadata) region(ctx context.Context) (callerid.Region, error) {
	const path = "placement/region"
	name, err := a.get(ctx, path)
	if err != nil {
		return callerid.Region{}, err
	}
	region, err := callerid.ParseRegion(name)
	if err != nil {
		return callerid.Region{}, a.failure(path, err)
	}
	return region, nil
}

func (a *awsMetadata) credentials(ctx context.Context) (aws.Credentials, error) {
	text, err := a.get(ctx, awsIdentityCredentials)
	if err != nil {
		return aws.Credentials{}, err
	}
	var reply struct{ AccessKeyID, SecretAccessKey, Token string }
	if json.Unmarshal([]byte(text), &reply) != nil || reply.AccessKeyID == "" || reply.SecretAccessKey == "" || reply.Token == "" {
		return aws.Credentials{}, a.failure(awsIdentityCredentials, errors.New("the reply holds no credentials"))
	}
	return aws.Credentials{AccessKeyID: reply.AccessKeyID, SecretAccessKey: reply.SecretAccessKey, SessionToken: reply.Token}, nil
}

func (a *awsMetadata) describe(ctx context.Context) (Host, error) {
	id, err := a.get(ctx, "instance-id")
	if err != nil {
		return Host{}, err
	}
	region, err := a.region(ctx)
	if err != nil {
		return Host{}, err
	}
	zone, err := a.get(ctx, "placement/availability-zone")
	if err != nil {
		return Host{}, err
	}
	host := Host{InstanceID: id, Locality: region.Name + "/" + zone}
	for _, item := range []struct {
		path  string
		reach onboardingv1.Address_Type
	}{
		{"local-ipv4", onboardingv1.Address_TYPE_VPC},
		{"public-ipv4", onboardingv1.Address_TYPE_INTERNET},
		{"ipv6", onboardingv1.Address_TYPE_VPC},
	} {
		text, err := a.optional(ctx, item.path)
		if err != nil {
			return Host{}, err
		}
		// AWS's own mock answers a path that it lacks with a listing.
		if strings.HasSuffix(text, "/") {
			continue
		}
		if err := host.addAddress(text, item.reach); err != nil {
			return Host{}, a.failure(item.path, err)
		}
	}
	return host, nil
}

// notice leaves out rebalance recommendations and scheduled maintenance, which
// are advice given long ahead.
func (a *awsMetadata) notice(ctx context.Context, draining bool) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataBudget)
	defer cancel()
	text, spotErr := a.optional(ctx, "spot/instance-action")
	var spot struct{ Action, Time string }
	if json.Unmarshal([]byte(text), &spot) == nil && spot.Action != "" {
		if due, err := time.Parse(time.RFC3339, spot.Time); err != nil || time.Since(due) < awsSpotOverdue {
			return fmt.Sprintf("EC2 will %.20s this spot instance at %.30s", spot.Action, spot.Time), nil
		}
	}
	state, err := a.optional(ctx, "autoscaling/target-lifecycle-state")
	if draining || err == nil && state != "Standby" {
		a.heedsStandby.Store(true)
	}
	switch {
	case state == "Terminated", strings.HasPrefix(state, "Warmed:"), state == "Standby" && a.heedsStandby.Load():
		return fmt.Sprintf("the Auto Scaling group's target state for this instance is %.30s", state), nil
	case state == "" && a.warmPool && draining:
		return "host.aws.warmPool is set, and the instance has no target state from Auto Scaling yet", nil
	}
	return "", cmp.Or(spotErr, err)
}

func (a *awsMetadata) idle(ctx context.Context) { backoff.Sleep(ctx, awsNoticeInterval) }
