package workload

import (
	"slices"

	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/capture"
)

// protectiveDefaults is the first version of the defaults under which capture
// follows the mesh, a stop keeps ports closed and Envoy's admin port is guarded.
const protectiveDefaults = 2

// portFacts is all that decides which inbound ports are captured and closed.
type portFacts struct {
	// config is nil before the first offer, and after an eviction.
	config   *onboardingv1.BootConfig
	defaults uint32
	own      capture.Settings
	failOpen bool
	// onTrial says that the host may yet return to the mode that it had.
	onTrial bool
	// blocked says that the settings are unknown, and left that an order to leave has stopped the sidecar.
	blocked, barred, left bool
	// captured is nil until the rules are in force, and demanded until Envoy has said where it demands mutual TLS.
	captured *capture.Closure
	demanded func(ports []uint16) []uint16
}

// nextPorts keeps the ports to close up to date while the host serves, so that a power cut finds them stored.
func nextPorts(ports state.Ports, f portFacts) state.Ports {
	switch mode := f.config.GetSidecar().GetMode(); {
	case f.left:
		return state.Ports{Routed: ports.Routed}
	case f.blocked:
		return ports
	case mode == onboardingv1.Mode_MODE_TRANSPARENT:
		ports = followMesh(ports, f)
	case mode != onboardingv1.Mode_MODE_UNSPECIFIED && f.onTrial:
		return state.Ports{Routed: ports.Routed}
	case mode != onboardingv1.Mode_MODE_UNSPECIFIED:
		return state.Ports{}
	}
	if f.failOpen {
		ports.Closed = nil
	} else if f.barred {
		ports.Closed = ports.Captured.Ports
	}
	// An empty list is read back as nil, and must not then look like a change to store.
	ports.Closed = append([]uint16(nil), ports.Closed...)
	return ports
}

func followMesh(ports state.Ports, f portFacts) state.Ports {
	if f.captured != nil {
		ports.Captured = *f.captured
	}
	switch {
	case f.defaults < protectiveDefaults:
		return state.Ports{Captured: ports.Captured}
	case f.demanded != nil:
		ports.Closed = f.demanded(ports.Captured.Ports)
	default:
		ports.Closed = slices.DeleteFunc(slices.Clone(ports.Closed), func(port uint16) bool { return !slices.Contains(ports.Captured.Ports, port) })
	}
	ports.Routed = capture.Follow(ports.Routed, f.config.GetCapture(), f.own)
	return ports
}
