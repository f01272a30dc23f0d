package link

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"mesh.internal/onboarding/agent/check"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Reason is the stable name of a failure: one of these, or the plane's refusal less its prefix.
type Reason string

// The failures that the host finds for itself.
const (
	// Unreachable means that the plane does not answer. Check DNS, any HTTP proxy, and the firewalls on the way.
	Unreachable Reason = "UNREACHABLE"
	// UntrustedPlane means that the host cannot verify the plane's TLS certificate.
	UntrustedPlane Reason = "UNTRUSTED_PLANE"
	ClockSkew      Reason = "CLOCK_SKEW"
	// NoProof means that the host's cloud or plugin gave it no identity document or token to send.
	NoProof Reason = "NO_PROOF"
	// TooLarge means that a message was over the limit of the side that received it.
	TooLarge Reason = "MESSAGE_TOO_LARGE"
)

// Failure is why a stream could not be opened, or ended.
type Failure struct {
	Reason       Reason
	Message, Fix string
	// Check is the step that failed.
	Check check.Name
	// Refusal is unspecified unless the plane refused.
	Refusal    onboardingv1.Refusal_Reason
	retryAfter time.Duration
}

func (f *Failure) Error() string { return f.Message }

// Transient reports whether the failure may end with nobody's help, and says nothing about the host.
func (f *Failure) Transient() bool {
	return f.Reason == Unreachable || f.Refusal == onboardingv1.Refusal_REASON_UNAVAILABLE
}

// Bars reports whether the plane has put the host out of the mesh.
func (f *Failure) Bars() bool {
	return f.Refusal == onboardingv1.Refusal_REASON_EVICTED || f.Refusal == onboardingv1.Refusal_REASON_ADMISSION_ENDED
}

func (r Route) failure(err error) *Failure {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure
	}
	if refusal := onboardingv1.RefusalOf(err); refusal != nil {
		return &Failure{
			Reason: Reason(strings.TrimPrefix(refusal.GetReason().String(), "REASON_")), Refusal: refusal.GetReason(), Check: refusedAt(refusal.GetReason()),
			Message: fmt.Sprintf("%.1000s", refusal.GetMessage()), Fix: fmt.Sprintf("%.1000s", refusal.GetFix()),
			retryAfter: min(refusal.GetRetryAfter().AsDuration(), time.Hour),
		}
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return &Failure{
			Reason: Unreachable, Check: check.DNS, Message: fmt.Sprintf("cannot resolve the plane's name, %s: %s", r.Endpoint.Host, lookup.Err),
			Fix: "correct the name, or this host's resolver; the agent keeps retrying",
		}
	}
	answer, fix := status.Convert(err), "check that the plane is up and that this host may dial its port; the agent keeps retrying"
	switch answer.Code() {
	case codes.ResourceExhausted:
		if failure := tooLarge(answer.Message()); failure != nil {
			return failure
		}
	// The plane's own answers are refusals. gRPC also makes these codes of HTTP's 404, 403 and 401.
	case codes.Unimplemented, codes.PermissionDenied, codes.Unauthenticated:
		fix = "something else answers there: check the plane's address, and the routes and access rules of any gateway before it; the agent keeps retrying"
	default:
	}
	return &Failure{
		Reason: Unreachable, Check: check.TCP, Fix: fix,
		Message: fmt.Sprintf("cannot reach the plane at %s: %.500s", r.Endpoint.Address(), answer.Message()),
	}
}

// tooLarge reads gRPC's complaint, whose text alone has the sizes. It is nil for any other.
func tooLarge(complaint string) *Failure {
	var size, limit int
	_, sizes, _ := strings.Cut(complaint, "larger than max")
	if _, err := fmt.Sscanf(sizes, " (%d vs. %d)", &size, &limit); err != nil {
		return nil //nolint:nilerr // It is another complaint.
	}
	from, to, fix := "this host", "the plane", "shorten workload.labels, or the credential or addresses that a plugin returns"
	// Both sides complain in the same words, but have different limits.
	if limit == maxMessageSize {
		from, to, fix = to, from, "shorten the WorkloadGroup's annotations and labels, or the mesh's proxy config and roots"
	}
	return &Failure{
		Reason: TooLarge, Check: check.Admission, Fix: fix,
		Message: fmt.Sprintf("%s sent a message of %d KiB, and %s takes at most %d KiB", from, (size+1023)>>10, to, limit>>10),
	}
}

func refusedAt(reason onboardingv1.Refusal_Reason) check.Name {
	switch reason {
	case onboardingv1.Refusal_REASON_CLOCK_SKEW:
		return check.Clock
	case onboardingv1.Refusal_REASON_WRONG_PLANE:
		return check.TLS
	case onboardingv1.Refusal_REASON_GROUP_MISSING, onboardingv1.Refusal_REASON_NOT_ADMITTED, onboardingv1.Refusal_REASON_EVICTED,
		onboardingv1.Refusal_REASON_ADMISSION_ENDED, onboardingv1.Refusal_REASON_UNAVAILABLE, onboardingv1.Refusal_REASON_BAD_REQUEST,
		onboardingv1.Refusal_REASON_PROTOCOL_VERSION:
		return check.Admission
	default:
		return check.Identity
	}
}

const clockFix = "set this host's clock, for instance with `timedatectl set-ntp true`; the agent keeps retrying"

// maxSkew is the largest difference between the clocks that is tolerated.
const maxSkew = 2 * time.Minute

// Skewed returns the failure of a host whose clock is so far ahead of the plane's, or nil if that is tolerable.
func Skewed(skew time.Duration) *Failure {
	if skew.Abs() <= maxSkew {
		return nil
	}
	direction := "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	return &Failure{
		Reason: ClockSkew, Check: check.Clock, Fix: clockFix,
		Message: fmt.Sprintf("this host's clock is %s %s the plane's", skew.Abs().Round(time.Second), direction),
	}
}
