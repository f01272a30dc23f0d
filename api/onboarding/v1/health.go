package onboardingv1

// The reasons that an agent gives for a host's health.
const (
	// HealthServing means that the host is healthy and gets traffic.
	HealthServing = "Serving"
	// HealthStarting means that the host is waiting for its boot config, its sidecar or its capture rules.
	HealthStarting = "Starting"
	// HealthInstalling means that the host is downloading or unpacking its sidecar.
	HealthInstalling = "Installing"
	// HealthAwaitingProbe means that the sidecar is ready, and the application has yet to pass its first probe.
	HealthAwaitingProbe = "AwaitingProbe"
	// HealthSwitching means that the host is out of rotation while its sidecar is replaced.
	HealthSwitching = "Switching"
	// HealthLeaving means that the host is draining, before it stops or leaves the mesh.
	HealthLeaving = "Leaving"
	// HealthCordoned means that somebody has taken the host out of rotation, on the host or from the cluster.
	HealthCordoned = "Cordoned"
	// HealthInstallFailed means that the sidecar cannot be downloaded, unpacked or run on this host.
	HealthInstallFailed = "InstallFailed"
	// HealthCaptureFailed means that the firewall rules that send traffic through the sidecar are not in place.
	HealthCaptureFailed = "CaptureFailed"
	// HealthSidecarDown means that the sidecar has exited or cannot start.
	HealthSidecarDown = "SidecarDown"
	// HealthSidecarNotReady means that the sidecar runs, but has no certificate or configuration, or does not answer.
	HealthSidecarNotReady = "SidecarNotReady"
	// HealthProbeFailed means that the application fails the group's readiness probe.
	HealthProbeFailed = "ProbeFailed"
	// HealthNoInboundListener means that Envoy does not listen where requests arrive.
	HealthNoInboundListener = "NoInboundListener"
	// HealthApplicationUnreachable means that the application does not listen where Envoy sends requests.
	HealthApplicationUnreachable = "ApplicationUnreachable"
	// HealthNetworkFailed means that requests cannot get from the host's ports to the application in a workload's network namespace.
	HealthNetworkFailed = "NetworkFailed"
)

// The reasons that the plane gives. It also gives HealthCordoned and HealthLeaving.
const (
	// HealthHostLost means that the plane stopped hearing from the host, and took it out of rotation. No host may report this itself.
	HealthHostLost = "HostLost"
	// HealthLeft means that the host has stopped or left, and its registration is gone.
	HealthLeft = "Left"
	// HealthFlapping means that the host's health changes so often that the plane delays its return to rotation.
	HealthFlapping = "Flapping"
	// HealthWriteRefused means that the API server refuses to store the host's records, as a quota or an admission webhook may.
	HealthWriteRefused = "WriteRefused"
	// HealthNameInUse means that somebody else has made a WorkloadEntry with the host's name.
	HealthNameInUse = "NameInUse"
	// HealthNoAddress means that the host has no address that the mesh can use.
	HealthNoAddress = "NoAddress"
	// HealthAddressInUse means that another WorkloadEntry has the host's address.
	HealthAddressInUse = "AddressInUse"
	// HealthNoBootConfig means that the plane cannot compute the sidecar's configuration, or is still fetching the sidecar.
	HealthNoBootConfig = "NoBootConfig"
	// HealthNoServiceAccount means that the group's service account does not exist, so the sidecar cannot get a certificate.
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
