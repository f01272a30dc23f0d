// Package onboardingv1 is the protocol between the agent and the plane.
package onboardingv1

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ProtocolVersion is the newest version this build speaks. A plane serves
// every version up to its own.
const ProtocolVersion = 1

// Refuse returns a refusal with a formatted message and a remedy.
func Refuse(reason Refusal_Reason, fix, format string, args ...any) *Refusal {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...), Fix: fix}
}

func (r *Refusal) Error() string { return r.GetMessage() }

// GRPCStatus lets a handler return a refusal as its error.
func (r *Refusal) GRPCStatus() *status.Status {
	code := codes.PermissionDenied
	if r.GetReason() == Refusal_REASON_UNAVAILABLE {
		code = codes.Unavailable
	}
	plain := status.New(code, r.GetMessage())
	detailed, err := plain.WithDetails(r)
	if err != nil {
		return plain
	}
	return detailed
}

// RefusalOf returns the refusal in err, from either side of the wire, or nil.
func RefusalOf(err error) *Refusal {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal
	}
	for _, detail := range status.Convert(err).Details() {
		if refusal, ok := detail.(*Refusal); ok {
			return refusal
		}
	}
	return nil
}
