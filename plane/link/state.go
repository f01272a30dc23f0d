package link

import (
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// The limits on what a host says of itself.
const (
	maxAddresses                = 32
	maxLabels                   = 64
	maxRoots                    = 16
	maxTokens                   = 4
	maxDraining, maxConnections = 3, 1_000_000
	maxWaiting                  = 16
	maxWord                     = 128
	maxMessage                  = 1024
	// Envoy's reasons name a listener and a filter before they get to the cause.
	maxRejection = 1024
)

var (
	reasonPattern      = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,63}$`)
	fingerprintPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)
	localityPattern    = regexp.MustCompile(`^([A-Za-z0-9._-]{1,63}(/[A-Za-z0-9._-]{1,63}){0,2})?$`)
)

// checkState refuses a state that is malformed or too large, and makes its
// free text fit for the cluster and an operator's terminal.
func checkState(state *onboardingv1.HostState) (*onboardingv1.HostState, error) {
	switch {
	case state == nil:
		return nil, badRequest("the host sent no state")
	case len(state.GetAddresses()) == 0 || len(state.GetAddresses()) > maxAddresses:
		return nil, badRequest("the host reports %d addresses; it needs from 1 to %d", len(state.GetAddresses()), maxAddresses)
	case len(state.GetLabels()) > maxLabels:
		return nil, badRequest("the host has %d labels; the limit is %d", len(state.GetLabels()), maxLabels)
	case len(state.GetMeshTokens()) > maxTokens:
		return nil, badRequest("the host reports %d tokens; the limit is %d", len(state.GetMeshTokens()), maxTokens)
	case state.GetStatusPort() > math.MaxUint16:
		return nil, badRequest("%d is not a port", state.GetStatusPort())
	case len(state.GetHostPorts()) > onboardingv1.MaxForwards:
		return nil, badRequest("the workload has %d host ports; the limit is %d", len(state.GetHostPorts()), onboardingv1.MaxForwards)
	case !localityPattern.MatchString(state.GetLocality()):
		return nil, badRequest("locality %.80q is not region/zone/subzone", state.GetLocality())
	case state.GetDnsName() != "" && len(validation.IsDNS1123Subdomain(state.GetDnsName())) > 0:
		return nil, badRequest("%.80q is not a DNS name", state.GetDnsName())
	case state.GetHealth() != nil && !reasonPattern.MatchString(state.GetHealth().GetReason()):
		return nil, badRequest("the reason for the host's health is not one word")
	case state.GetHealth().GetReason() == onboardingv1.HealthHostLost:
		return nil, badRequest("only the plane gives %s as a reason", onboardingv1.HealthHostLost)
	}
	for name, port := range state.GetHostPorts() {
		if port == 0 || port > math.MaxUint16 || name != printable(name, maxWord) {
			return nil, badRequest("%.40q=%d is not a port's name with a port", name, port)
		}
	}
	for _, address := range state.GetAddresses() {
		ip, err := netip.ParseAddr(address.GetIp())
		if err != nil || ip.Zone() != "" {
			return nil, badRequest("%.50q is not an IP address", address.GetIp())
		}
		address.Ip = ip.Unmap().String()
	}
	state.MeshRoots, state.PlaneRoots = fingerprints(state.GetMeshRoots()), fingerprints(state.GetPlaneRoots())
	if !fingerprintPattern.MatchString(state.GetCertificateRoot()) {
		state.CertificateRoot = ""
	}
	words := []*string{&state.AgentVersion, &state.Architecture, &state.Revision, &state.Hostname}
	if sidecar := state.GetSidecar(); sidecar != nil {
		words = append(words, &sidecar.Generation, &sidecar.Version, &sidecar.Revision, &sidecar.Staged, &sidecar.Rejected,
			&sidecar.OwnChange, &sidecar.Postponed, &sidecar.Probe, &sidecar.Restart, &sidecar.FailedRestart)
		sidecar.Waiting = sidecar.GetWaiting()[:min(len(sidecar.GetWaiting()), maxWaiting)]
		for i := range sidecar.GetWaiting() {
			words = append(words, &sidecar.Waiting[i])
		}
		sidecar.Problem = printable(sidecar.GetProblem(), maxMessage)
		sidecar.RestartProblem = printable(sidecar.GetRestartProblem(), maxMessage)
		sidecar.ProbeProblem = printable(sidecar.GetProbeProblem(), maxMessage)
		sidecar.WithdrawalReason = printable(sidecar.GetWithdrawalReason(), maxMessage)
		sidecar.Draining, sidecar.DrainingConnections = min(sidecar.GetDraining(), maxDraining), min(sidecar.GetDrainingConnections(), maxConnections)
		sidecar.RejectedConfig = printable(sidecar.GetRejectedConfig(), maxRejection)
	}
	if update := state.GetAgentUpdate(); update != nil {
		words = append(words, &update.Package, &update.Staged, &update.Rejected)
		for _, message := range []*string{&update.Rejection, &update.Problem, &update.Waiting} {
			*message = printable(*message, maxMessage)
		}
	}
	for _, word := range words {
		*word = printable(*word, maxWord)
	}
	if health := state.GetHealth(); health != nil {
		health.Message = printable(health.GetMessage(), maxMessage)
	}
	return state, nil
}

func fingerprints(list []string) []string {
	list = slices.DeleteFunc(list, func(text string) bool { return !fingerprintPattern.MatchString(text) })
	return list[:min(len(list), maxRoots)]
}

// printable returns at most limit bytes of text, with a space for each character that could steer a terminal.
func printable(text string, limit int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.ToValidUTF8(text[:min(len(text), limit)], ""))
}
