package workload

import (
	"net/netip"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/capture"
	"mesh.internal/onboarding/sidecar/hostsfile"
)

// CapturesDNS reports whether the hosts file should have the addresses that istiod makes up for ServiceEntries,
// as the group's pods do. Every program of the host must then reach Envoy at those addresses.
func (w *Workload) CapturesDNS() bool { return w.capturesDNS(w.Config()) }

func (w *Workload) capturesDNS(config *onboardingv1.BootConfig) bool {
	settings := w.options.Settings
	address, _ := netip.ParseAddr(config.GetSidecar().GetAddress())
	if !w.protective(config) || !config.GetDnsCapture() || !settings.DNS.Enabled ||
		!address.Is4() || config.GetSidecar().GetMode() != onboardingv1.Mode_MODE_TRANSPARENT {
		return false
	}
	return capture.ReachesSidecar(hostsfile.Allocated(), config.GetCapture(), settings.Capture.Rules())
}

// allocates reports whether istiod should match ServiceEntries by the addresses that it
// makes up. That works only if the application finds those addresses in the hosts file.
func (w *Workload) allocates(config *onboardingv1.BootConfig) bool {
	dns := w.options.Settings.DNS
	return !w.protective(config) || config.GetSidecar().GetMode() != onboardingv1.Mode_MODE_TRANSPARENT ||
		dns.Enabled && len(dns.ExtraDomains) > 0 || w.capturesDNS(config)
}
