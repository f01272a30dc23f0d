package boot

import (
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// probe converts a group's probe. It is nil if the group has none.
func probe(from *networking.ReadinessProbe) *onboardingv1.Probe {
	count := func(n int32) uint32 { return uint32(max(n, 0)) } //nolint:gosec // Not negative.
	to := &onboardingv1.Probe{
		InitialDelaySeconds: count(from.GetInitialDelaySeconds()),
		TimeoutSeconds:      count(from.GetTimeoutSeconds()),
		PeriodSeconds:       count(from.GetPeriodSeconds()),
		SuccessThreshold:    count(from.GetSuccessThreshold()),
		FailureThreshold:    count(from.GetFailureThreshold()),
	}
	switch method := from.GetHealthCheckMethod().(type) {
	case *networking.ReadinessProbe_HttpGet:
		get := method.HttpGet
		http := &onboardingv1.Probe_HTTP{Host: get.GetHost(), Port: get.GetPort(), Path: get.GetPath(), Https: strings.EqualFold(get.GetScheme(), "https")}
		for _, header := range get.GetHttpHeaders() {
			http.Headers = append(http.Headers, &onboardingv1.Probe_Header{Name: header.GetName(), Value: header.GetValue()})
		}
		to.Method = &onboardingv1.Probe_Http{Http: http}
	case *networking.ReadinessProbe_TcpSocket:
		to.Method = &onboardingv1.Probe_Tcp{Tcp: &onboardingv1.Probe_TCP{Host: method.TcpSocket.GetHost(), Port: method.TcpSocket.GetPort()}}
	case *networking.ReadinessProbe_Exec:
		to.Method = &onboardingv1.Probe_Exec_{Exec: &onboardingv1.Probe_Exec{Command: method.Exec.GetCommand()}}
	case *networking.ReadinessProbe_Grpc:
		to.Method = &onboardingv1.Probe_Grpc{Grpc: &onboardingv1.Probe_GRPC{Port: method.Grpc.GetPort(), Service: method.Grpc.GetService()}}
	default:
		return nil
	}
	return to
}
