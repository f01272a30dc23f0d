package attest

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"mesh.internal/onboarding/api/callerid"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	// stsWindow is how far from its own clock STS accepts a signature's date.
	stsWindow   = 15 * time.Minute
	maxSTSReply = 16 << 10
)

// These go into headers, where a comma or a space could add a parameter.
var (
	accessKeyPattern    = regexp.MustCompile(`^[A-Z0-9]{16,128}$`)
	signaturePattern    = regexp.MustCompile(`^[0-9a-f]{64}$`)
	sessionTokenPattern = regexp.MustCompile(`^[\w+/=.-]+$`)
)

type stsCaller struct {
	XMLName xml.Name `xml:"https://sts.amazonaws.com/doc/2011-06-15/ GetCallerIdentityResponse"`
	ARN     []string `xml:"GetCallerIdentityResult>Arn"`
	Account []string `xml:"GetCallerIdentityResult>Account"`
}

// stsError is a reply other than a caller. It leaves out STS's message, which
// can quote the session token.
type stsError struct {
	status int
	code   string
}

func (e stsError) Error() string { return fmt.Sprintf("it answered %d %.60s", e.status, e.code) }

func transientSTS(err error) bool {
	reply, ok := errors.AsType[stsError](err)
	return ok && (transientStatus(reply.status) || reply.code == "Throttling")
}

// confirmCaller has STS say who signed this connection's challenge, and
// requires that to be the document's instance.
func (a *awsAttestor) confirmCaller(ctx context.Context, q *quota, e awsEnvelope, digest onboardingv1.Digest, evidence *onboardingv1.AWSEvidence, now time.Time) error {
	caller, err := a.identifyCaller(ctx, q, e.region, digest, evidence, now)
	if err != nil {
		return err
	}
	// No IAM role can have this name, as it holds a colon.
	role := "::" + e.document.AccountID + ":assumed-role/aws:ec2-instance/" + e.document.InstanceID
	prefix := "arn:" + e.region.Partition
	if arn := caller.ARN[0]; caller.Account[0] != e.document.AccountID || arn != prefix+":sts"+role && arn != prefix+":iam"+role {
		return forged("STS says that the proof was not signed by instance %s", e.document.InstanceID)
	}
	return nil
}

// identifyCaller returns whoever signed this connection's challenge.
func (a *awsAttestor) identifyCaller(ctx context.Context, q *quota, region callerid.Region, digest onboardingv1.Digest, evidence *onboardingv1.AWSEvidence, now time.Time) (stsCaller, error) {
	date, err := time.Parse(callerid.DateLayout, evidence.GetAmzDate())
	switch {
	case err != nil, len(evidence.GetAmzDate()) != len(callerid.DateLayout), !accessKeyPattern.MatchString(evidence.GetAccessKeyId()),
		!signaturePattern.MatchString(evidence.GetSignature()), !sessionTokenPattern.MatchString(evidence.GetSessionToken()):
		return stsCaller{}, malformed("the proof has no well-formed signature for STS")
	case now.Sub(date) > stsWindow:
		return stsCaller{}, expired("the proof was signed %s ago by the plane's clock", now.Sub(date).Round(time.Second))
	case date.Sub(now) > stsWindow:
		return stsCaller{}, premature("the proof is dated %s ahead of the plane's clock", date.Sub(now).Round(time.Second))
	}

	if err := q.enter(ctx); err != nil {
		return stsCaller{}, err
	}
	defer q.leave()
	caller, err := paced(ctx, q, func() (stsCaller, error) { return a.askSTS(ctx, region, digest, evidence) })
	switch reply, _ := errors.AsType[stsError](err); reply.code {
	case "SignatureDoesNotMatch":
		return stsCaller{}, replayed("STS says that the proof was not signed for this connection")
	case "ExpiredToken", "RequestExpired":
		return stsCaller{}, expired("STS says that the host's credentials have expired")
	case "InvalidClientTokenId", "IncompleteSignature":
		return stsCaller{}, forged("STS does not know the credentials that signed the proof")
	}
	return caller, err
}

func (a *awsAttestor) askSTS(ctx context.Context, region callerid.Region, digest onboardingv1.Digest, evidence *onboardingv1.AWSEvidence) (stsCaller, error) {
	request, err := region.NewRequest(ctx, digest)
	if err != nil {
		return stsCaller{}, err
	}
	if endpoint := a.config.Endpoints.STS; endpoint != "" {
		// The Host header keeps the name that was signed.
		if request.URL, err = url.Parse(inRegion(endpoint, region.Name)); err != nil {
			return stsCaller{}, err
		}
	}
	date := evidence.GetAmzDate()
	request.Header.Set("X-Amz-Date", date)
	request.Header.Set("X-Amz-Security-Token", evidence.GetSessionToken())
	request.Header.Set("Authorization", fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/%s/%s/sts/aws4_request, SignedHeaders=%s, Signature=%s",
		evidence.GetAccessKeyId(), date[:len("20060102")], region.Name, callerid.SignedHeaders, evidence.GetSignature()))
	response, err := a.client.Do(request)
	if err != nil {
		return stsCaller{}, err
	}
	defer response.Body.Close()
	body, err := readAtMost(response.Body, maxSTSReply)
	if err != nil {
		return stsCaller{}, err
	}
	return parseSTSReply(response.StatusCode, response.Header.Get("Content-Type"), body)
}

// parseSTSReply accepts one caller in the one form that STS gives it, and not a
// caller embedded in some other reply.
func parseSTSReply(status int, contentType string, body []byte) (stsCaller, error) {
	if status != http.StatusOK {
		var reply struct {
			Code string `xml:"Error>Code"`
		}
		_ = xml.Unmarshal(body, &reply) // The status is enough.
		return stsCaller{}, stsError{status, reply.Code}
	}
	var caller stsCaller
	mediaType, _, _ := mime.ParseMediaType(contentType)
	body = bytes.TrimSpace(body)
	decoder := xml.NewDecoder(bytes.NewReader(body))
	if mediaType != "text/xml" || !bytes.HasPrefix(body, []byte("<")) || decoder.Decode(&caller) != nil ||
		decoder.InputOffset() != int64(len(body)) || len(caller.ARN) != 1 || len(caller.Account) != 1 {
		return stsCaller{}, errors.New("its reply is not a GetCallerIdentity response")
	}
	return caller, nil
}
