package pods

import (
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/podcluster"
	"mesh.internal/onboarding/lab/programs"
)

// TestQuickStart runs every command of the page, in order and as written, and does what its prose asks for.
func TestQuickStart(t *testing.T) {
	r := newReader(t, "docs/quick-start.md", "# Quick start")
	var pasted, fromUserData *podcluster.Workload
	var shown strings.Builder
	for _, block := range r.blocks() {
		if strings.Contains(block, "# on the VM") {
			shown.WriteString(pasted.Run(block))
			continue
		}
		stdout, stderr := r.run(block)
		shown.WriteString(stdout)
		switch {
		case strings.Contains(block, "token create"):
			pasted = r.BootHost("pasted", "")
			pasted.Run(r.PastedLine(stderr))
		case strings.Contains(block, "cloud-init"):
			fromUserData = r.BootHost("from-user-data", stdout)
			fromUserData.Await("onboarding-agent wait --timeout 1m")
		}
	}
	if pasted == nil || fromUserData == nil {
		t.Fatal("the page no longer joins one VM by a pasted line and one by user data")
	}
	for _, want := range []string{"LoadBalancer", pasted.Address, fromUserData.Address, "Serving"} {
		if !strings.Contains(shown.String(), want) {
			t.Errorf("the page's commands did not show %q:\n%s", want, &shown)
		}
	}
	r.expectTraffic(pasted, fromUserData)
}

func TestIstioValidatesWhatIsApplied(t *testing.T) {
	m := sharedCluster(t).NewMesh(t, "validated")
	// Only istiod knows that this rule needs a route.
	_, err := programs.Output(m.Shell(t.Context(), "kubectl apply --namespace validated --filename - <<'END'\n"+
		networking("VirtualService", "hosts: [web], http: [{timeout: 1s}]")+"END"))
	if err == nil || !strings.Contains(err.Error(), "validation.istio.io") {
		t.Errorf("got %v, want the webhook's refusal", err)
	}
}
