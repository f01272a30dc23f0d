package lifecycle

import (
	"cmp"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/probe"
	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/runner"
)

// Facts is all that the machine is told. A nil pointer is something not known yet.
type Facts struct {
	Now time.Time
	// Exit says why the host should be out of the mesh, if it should.
	Exit    string
	Barred  bool
	Cordons []string
	Local   *bootfiles.Local
	// AwaitsSignal says that the exit goes no further than the withdrawal yet, since the application still makes calls.
	AwaitsSignal bool
	// KilledAt is when the agent will be killed, if that is known.
	KilledAt time.Time
	// DiskProblem says why the state cannot be stored. It holds back any change that
	// a crash could make the host forget, and may be why the sidecar fails.
	DiskProblem string
	// RestartRejecting allows a restart of a sidecar that is not ready because Envoy rejects its configuration.
	RestartRejecting bool

	// Offer is the last whole boot config, and Roots and RevocationList the last that the mesh has published.
	Offer                 *onboardingv1.BootConfig
	Roots, RevocationList []byte
	Permit                *onboardingv1.Permit
	// Connected says that the link is up, and Unreachable that its last attempt failed.
	Connected, Unreachable bool
	// Withdrawn and Deregistered say that the plane has confirmed the host's last word.
	Withdrawn, Deregistered bool

	// InService says that the cloud has no objection to the host's serving.
	InService bool
	// NoNetwork says that the workload's network namespace is not there.
	NoNetwork bool
	// TunnelTried says that the tunnel's port is open, or known not to be, or not needed.
	TunnelTried bool
	// HasCredential says that the sidecar has a token or a certificate that istiod would take.
	HasCredential bool

	// Binaries holds the outcome of getting each package, by its digest. That of an installed sidecar is empty.
	Binaries map[string]Binary
	// Stopped says that the drain has ended.
	Stopped bool
	Capture *Capture
	Run     Run

	// Restart rises with each restart of the sidecar that an operator asks for.
	Restart int
	// LostAddresses have gone from the host's interfaces.
	LostAddresses []string
	// InFlight says that a sidecar may be in the middle of an inbound request.
	InFlight bool
	Room     Room
	// SwapPort is the first of the ports for sidecars that start beside another.
	SwapPort uint16
	// Next is what is known of the sidecar that starts beside the active one.
	Next Run
	// Policy is the digest of the active sidecar's inbound policy. It is known only while another drains.
	Policy string
	// Drains holds what is known of the draining sidecars, by their slots.
	Drains [bootfiles.Slots]Drain
}

// Room says whether the host could run a second sidecar. It is measured while Machine.WantsRoom is set.
type Room struct {
	Unknown bool
	Problem string
}

// Drain is what is known of a draining sidecar.
type Drain struct {
	// Closed says that it takes no connections, Idle that it has none, and Ended that it has no process.
	Closed, Idle, Ended bool
	Policy              string
}

// Binary is a sidecar that is ready to run, or the reason why it is not.
type Binary struct{ Version, Problem string }

// Capture is the state of the firewall rules.
type Capture struct {
	Outbound bool
	Problem  string
}

// Run is what is known of the sidecar since the machine last had it started.
type Run struct {
	// Prepared says that its files are in place.
	Prepared  bool
	Process   runner.Process
	Crashes   int
	Readiness *bootfiles.Readiness
	Probe     *probe.Verdict
	// NewProbe is the verdict of Machine.NewProbe.
	NewProbe *probe.Verdict
	Inbound  Inbound
	// WasReady and WasPassing say that the sidecar and the probe have been good at some time.
	WasReady, WasPassing bool
}

// Inbound says why no request would reach the application. The zero value means that one would.
type Inbound struct {
	// NoListener is the reason if Envoy does not listen for requests, and Unreachable if the application does not.
	NoListener, Unreachable string
	// Network is the reason if they do not get into a workload's network namespace.
	Network string
	// Pending says that the application has not been looked at since its probe began to pass.
	Pending bool
}

// Ready reports whether the sidecar can carry traffic.
func (r Run) Ready() bool { return r.Process.PID != 0 && r.Readiness != nil && r.Readiness.Ready }

func (r Run) passing() bool { return r.Probe != nil && r.Probe.Passing }

// answers reports whether a request that the sidecar took would succeed.
func (r Run) answers() bool { return r.passing() && r.Inbound == Inbound{} }

func (f Facts) binary(pkg *onboardingv1.Package) (binary Binary, ready bool) {
	binary, known := f.Binaries[pkg.GetSha256()]
	return binary, known && binary.Problem == ""
}

// paced reports whether the host's own changes wait for a turn. Only a plane that has shown itself to be older gives none.
func (f Facts) paced() bool { return f.Offer == nil || f.Offer.GetPacesOwnChanges() }

// lostAddressOf reports whether the address that a sidecar was started with has gone from the host.
func (f Facts) lostAddressOf(sidecar *state.Deployment) bool {
	return sidecar != nil && slices.Contains(f.LostAddresses, cmp.Or(sidecar.Local.Address, sidecar.Sidecar().GetAddress()))
}

// takenOverBy keeps what is known of the application, which a swap does not touch.
func (r Run) takenOverBy(next Run) Run {
	next.Probe, next.NewProbe, next.WasPassing = r.Probe, r.NewProbe, r.WasPassing
	next.Inbound.Unreachable, next.Inbound.Network, next.Inbound.Pending = r.Inbound.Unreachable, r.Inbound.Network, r.Inbound.Pending
	return next
}

// problem says why a sidecar is not ready.
func (r Run) problem() string {
	switch {
	case r.Process.Failure != nil:
		return r.Process.Failure.Error()
	case r.Readiness != nil:
		return r.Readiness.Problem
	}
	return "it has not started"
}
