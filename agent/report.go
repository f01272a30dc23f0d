package agent

import (
	"cmp"
	"maps"
	"runtime"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"mesh.internal/onboarding/agent/lifecycle"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
)

// report sends the host's state, if it has changed.
func (s *session) report() {
	p, now := &s.plane, s.currentState()
	if now.Sequence = p.reported.GetSequence(); proto.Equal(now, p.reported) {
		return
	}
	now.Sequence++
	if now.GetHealth() == nil || now.GetHealth().GetHealthy() {
		p.lastHopeful = now.GetSequence()
	}
	p.reported = now
	p.client.Report(now)
}

func (s *session) currentState() *onboardingv1.HostState {
	m, onboarding, active := s.machine, s.Settings.Onboarding, s.boot.Active
	now := &onboardingv1.HostState{
		AgentVersion: s.Version, Architecture: runtime.GOARCH,
		Addresses: s.host.addresses, ConnectedOver: onboarding.Settings.ConnectedOver.AddressType(),
		Labels: onboarding.Workload.Labels, Revision: s.Settings.Agent.Sidecar.Istio.Revision,
		Locality: cmp.Or(s.Settings.Agent.Host.Locality, s.host.described.Locality),
		Health:   m.Health, Leaving: s.out() && s.plane.barred == "",
		MeshRoots: roots.Fingerprints(m.Config(s.facts).GetMeshRoots()),
		Sidecar: &onboardingv1.SidecarState{
			Generation: active.Sidecar().GetGeneration(), Revision: active.Sidecar().GetRevision(), ServiceAccount: active.Sidecar().GetServiceAccount(),
			OnTrial: s.boot.Trial != nil, Staged: m.Staged, Rejected: s.boot.Rejected, Problem: m.Problem(s.facts),
		},
	}
	now.Forget = now.GetLeaving() && s.forgetting()
	if active != nil {
		now.Sidecar.Version = active.Version
	}
	if enrolment := s.savedIdentity.Enrolment; enrolment != nil {
		now.PlaneRoots = roots.Fingerprints([]byte(enrolment.PlaneRoots))
	}
	if readiness := s.facts.Run.Readiness; readiness != nil {
		now.CertificateRoot = readiness.Root
	}
	for _, account := range slices.Sorted(maps.Keys(s.boot.Tokens)) {
		token := s.boot.Tokens[account]
		now.MeshTokens = append(now.MeshTokens, &onboardingv1.MeshToken{ServiceAccount: account, AccountUid: token.AccountUID, ExpiresAt: timestamppb.New(token.ExpiresAt)})
	}
	return now
}

// out reports whether the sidecar has been stopped for an exit.
func (s *session) out() bool {
	return s.machine.Phase == lifecycle.Deregistering || s.machine.Phase == lifecycle.Out
}
