package link

import (
	"strings"
	"testing"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func TestAHostsTextIsBoundedAndInert(t *testing.T) {
	hostile := "\x1b[2J\u009b\u202e\r\n" + strings.Repeat("é", 1000)
	state, err := checkState(&onboardingv1.HostState{
		Addresses: []*onboardingv1.Address{{Ip: "10.0.0.1"}}, AgentVersion: hostile, MeshRoots: []string{hostile},
		Health: &onboardingv1.Health{Reason: "ProbeFailed", Message: hostile}, Sidecar: &onboardingv1.SidecarState{Version: hostile, Problem: hostile, RejectedConfig: hostile},
	})
	if err != nil || len(state.GetMeshRoots()) > 0 {
		t.Fatalf("got %v, %v", state, err)
	}
	for _, text := range []string{state.GetAgentVersion(), state.GetHealth().GetMessage(), state.GetSidecar().GetVersion(), state.GetSidecar().GetProblem()} {
		if len(text) > maxMessage || strings.Trim(text, " [2Jé") != "" {
			t.Errorf("%q would reach an operator", text)
		}
	}
	if text := state.GetSidecar().GetRejectedConfig(); text == "" || len(text) > maxRejection || strings.Trim(text, " [2Jé") != "" {
		t.Errorf("%q would reach an operator", text)
	}
	// The janitor would take a host that says the second for one that it has withdrawn already.
	for _, state.Health.Reason = range []string{hostile, "HostLost"} {
		if _, err := checkState(state); err == nil {
			t.Errorf("the reason %.20q was accepted", state.GetHealth().GetReason())
		}
	}
}
