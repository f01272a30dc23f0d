package rollout

import (
	"slices"
	"strconv"
	"testing"

	"k8s.io/apimachinery/pkg/util/intstr"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestStep(t *testing.T) {
	kinds := map[rune]host{
		's': {connected: true, healthy: true, sidecar: registration.SidecarStatus{Staged: "new"}},
		'i': {connected: true, sidecar: registration.SidecarStatus{Staged: "new"}},
		'o': {sidecar: registration.SidecarStatus{Staged: "new"}},
		't': {sidecar: registration.SidecarStatus{Running: "new", OnTrial: true}},
		'D': {connected: true, healthy: true, sidecar: registration.SidecarStatus{Running: "new"}},
		'd': {connected: true, sidecar: registration.SidecarStatus{Running: "new"}},
		'r': {sidecar: registration.SidecarStatus{Rejected: "new"}},
		'p': {connected: true, sidecar: registration.SidecarStatus{Problem: "wrong digest"}},
	}
	for _, test := range []struct {
		why, hosts, limit string
		permits           []string
		phase             onboarding.RolloutPhase
	}{
		{"the canary goes alone", "sss", "3", []string{"0"}, onboarding.RolloutProgressing},
		{"a canary that has gone silent holds the rest", "tss", "3", nil, onboarding.RolloutProgressing},
		{"an unhealthy host proves nothing", "dss", "3", []string{"1"}, onboarding.RolloutProgressing},
		{"then a wave", "Dtsss", "3", []string{"2", "3"}, onboarding.RolloutProgressing},
		{"a share rounds down, but not to nothing", "Dsss", "10%", []string{"1"}, onboarding.RolloutProgressing},
		{"an idle host need not wait, and an offline one cannot go", "tio", "1", []string{"1"}, onboarding.RolloutProgressing},
		{"one undo halts all", "Drs", "3", nil, onboarding.RolloutHalted},
		{"nobody can stage", "pp", "1", nil, onboarding.RolloutBlocked},
		{"done", "Dd", "1", nil, onboarding.RolloutComplete},
	} {
		var hosts []host
		for i, kind := range test.hosts {
			hosts = append(hosts, kinds[kind])
			hosts[i].name = strconv.Itoa(i)
		}
		permits, progress := Plan{canary: 1, maxUnavailable: intstr.Parse(test.limit)}.step("new", hosts)
		if !slices.Equal(permits, test.permits) || progress.Phase != test.phase {
			t.Errorf("%s: got %v and %s", test.why, permits, progress.Phase)
		}
	}
}
