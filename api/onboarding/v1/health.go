package onboardingv1

// The reasons that an agent gives for a host's health.
const (
	HealthServing         = "Serving"
	HealthStarting        = "Starting"
	HealthInstalling      = "Installing"
	HealthAwaitingProbe   = "AwaitingProbe"
	HealthSwitching       = "Switching"
	HealthLeaving         = "Leaving"
	HealthCordoned        = "Cordoned"
	HealthInstallFailed   = "InstallFailed"
	HealthCaptureFailed   = "CaptureFailed"
	HealthSidecarDown     = "SidecarDown"
	HealthSidecarNotReady = "SidecarNotReady"
	HealthProbeFailed     = "ProbeFailed"
	// Envoy does not listen where requests arrive, or the application not where Envoy sends them.
	HealthNoInboundListener      = "NoInboundListener"
	HealthApplicationUnreachable = "ApplicationUnreachable"
	// Requests cannot get from the host's ports to the application in a workload's network namespace.
	HealthNetworkFailed = "NetworkFailed"
)

// The reasons that the plane gives. It also gives HealthCordoned and HealthLeaving.
const (
	// HealthHostLost marks a host that was withdrawn for its silence. No host may give it as its own.
	HealthHostLost         = "HostLost"
	HealthLeft             = "Left"
	HealthFlapping         = "Flapping"
	HealthWriteRefused     = "WriteRefused"
	HealthNameInUse        = "NameInUse"
	HealthNoAddress        = "NoAddress"
	HealthAddressInUse     = "AddressInUse"
	HealthNoBootConfig     = "NoBootConfig"
	HealthNoServiceAccount = "NoServiceAccount"
)

// StillFetching is in the message of HealthNoBootConfig while the host only has to wait for the plane to get its sidecar.
const StillFetching = "the plane is still fetching"

// Faulty reports whether a host is unhealthy for a reason other than an ordinary start, stop or restart.
func (x *Health) Faulty() bool {
	switch x.GetReason() {
	case HealthStarting, HealthInstalling, HealthAwaitingProbe, HealthLeaving, HealthSwitching:
		return false
	}
	return !x.GetHealthy()
}
