//go:build long

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// admitOnly replaces the policy.
func (c cloudMesh) admitOnly(matcher string) {
	c.Apply(`{apiVersion: authorization.onboarding.tetrate.io/v1alpha1, kind: OnboardingPolicy, metadata: {name: all},
		spec: {allow: [{workloads: [` + matcher + `], onboardTo: [{workloadGroupSelector: {}}]}]}}`)
}

func serviceAccountRule(email string) string {
	return fmt.Sprintf("{gcp: {projects: [%q], gce: {serviceAccounts: [%q]}}}", cloudmock.Project, email)
}

func (c cloudMesh) enrollmentOf(t *testing.T, host string) *onboarding.Enrollment {
	var all onboarding.EnrollmentList
	c.Check(c.Client.List(t.Context(), &all, client.InNamespace(c.plane.Namespace)))
	return &all.Items[slices.IndexFunc(all.Items, func(e onboarding.Enrollment) bool { return e.Spec.Host == host })]
}

// awaitCheck waits for `check` to say some words, or not to.
func (c cloudMesh) awaitCheck(t *testing.T, says bool, words string) {
	c.Eventually(fmt.Sprintf("check to say %q: %t", words, says), func() error {
		out, err := exec.CommandContext(t.Context(), c.PlaneCommand, "check", "--json", "--kubeconfig", c.Kubeconfig, "--plane-namespace", c.plane.Namespace,
			"--", "--advertise", c.plane.Endpoint, "--namespaces", c.Namespace, "--sidecar-image=false").Output()
		if !strings.Contains(string(out), `"hosts"`) || strings.Contains(string(out), words) != says {
			return fmt.Errorf("it gave %w and %s", err, out)
		}
		return nil
	})
}

func awaitHostWarning(host *lab.Host, words string) {
	host.Await("to warn of "+words, func(s lab.Status) bool { return strings.Contains(strings.Join(s.Warnings, "\n"), words) })
}

func TestLongVMThatChangesLosesItsAdmission(t *testing.T) {
	c := newCloudMesh(t, "", "--cloud-recheck=200ms", "--admission-grace=0s")
	c.admitOnly(serviceAccountRule("a@example.com") + fmt.Sprintf(", {azure: {subscriptions: [%q], resourceGroups: [prod]}}", cloudmock.Subscription))

	t.Log("a stopped instance gets another service account, which its proof alone shows")
	instance, host := c.launch(cloudmock.VM{Provider: cloudmock.GCP, Email: "a@example.com"})
	name := host.AwaitServing().Host
	c.Check(host.Stop(t.Context()))
	c.clouds.Inject(cloudmock.Compute, cloudmock.Status(http.StatusForbidden, "{}"))
	instance.Update(func(vm *cloudmock.VM) { vm.Email = "b@example.com" })
	c.Check(host.Start(t.Context()))
	awaitRefusal(t, host, "NOT_ADMITTED", "b@example.com")
	if account := c.enrollmentOf(t, name).Spec.Identity.GCP.GCE.ServiceAccount; account != "b@example.com" {
		t.Errorf("the enrollment says %s", account)
	}

	t.Log("a running VM is moved")
	instance, host = c.launch(cloudmock.VM{Provider: cloudmock.Azure, ResourceGroup: "prod"})
	host.AwaitServing()
	instance.Update(func(vm *cloudmock.VM) { vm.ResourceGroup = "other" })
	awaitBarred(host, `"other"`)
}

func TestLongHostOfAnEarlierReleaseIsListedAndNotRemoved(t *testing.T) {
	c := newCloudMesh(t, "", "--cloud-recheck=200ms", "--admission-grace=0s")
	c.admitOnly(serviceAccountRule("a@example.com"))
	instance, host := c.launch(cloudmock.VM{Provider: cloudmock.GCP, Email: "a@example.com"})
	before := host.AwaitServing()

	t.Log("look-ups that fail are shown")
	c.clouds.Inject(cloudmock.Compute, cloudmock.Status(http.StatusForbidden, "{}"))
	awaitHostWarning(host, "old facts")
	c.awaitCheck(t, true, "look-ups have failed")

	t.Log("the enrollment is made as an earlier release left it, with an account that the instance no longer has")
	c.Check(c.Client.Patch(t.Context(), c.enrollmentOf(t, before.Host), client.RawPatch("application/merge-patch+json", []byte(`{"spec": {"followsCloud": null}}`))))
	instance.Update(func(vm *cloudmock.VM) { vm.Email = "b@example.com" })
	c.clouds.Inject(cloudmock.Compute, nil)
	awaitHostWarning(host, "did not meet policy")
	c.awaitCheck(t, true, "b@example.com")
	c.awaitCheck(t, false, "look-ups have failed")
	expectUndisturbed(t, host, before)
	if since := c.enrollmentOf(t, before.Host).Spec.UnadmittedSince; since != nil {
		t.Errorf("it has been out of policy since %s", since)
	}

	t.Log("the policy is corrected")
	c.admitOnly(serviceAccountRule("b@example.com"))
	c.awaitCheck(t, false, "old facts")
	expectUndisturbed(t, host, before)

	t.Log("from then on it follows its cloud")
	instance.Update(func(vm *cloudmock.VM) { vm.Email = "c@example.com" })
	awaitBarred(host, "c@example.com")
}

func TestLongReimagedMemberOfAScaleSetRejoins(t *testing.T) {
	c := newCloudMesh(t, "")
	instance, host := c.launch(cloudmock.VM{Provider: cloudmock.Azure, ScaleSet: "pool", Name: "3"})
	host.AwaitServing()
	c.Check(host.Stop(t.Context()))
	c.Check(os.RemoveAll(host.StateDir))
	instance.Update(func(vm *cloudmock.VM) { vm.Disk = "new" })
	c.Check(host.Start(t.Context()))
	host.AwaitServing()
	awaitGroupEvent(t, c.Mesh, "KeyReplaced")
}

func TestLongAzureRestartIsApprovedAfterTheDrain(t *testing.T) {
	c := newCloudMesh(t, "")
	instance, options := c.clouds.Launch(cloudmock.VM{Provider: cloudmock.Azure, Name: "me"}), c.plane.Configured("ledger")
	options.AgentConfig = fmt.Sprintf("host: {azure: {endpoint: %q}, notices: approve}", instance.URL())
	host := c.StartHost(options)
	host.AwaitServing()
	asked, proceed := make(chan struct{}, 1), make(chan struct{})
	instance.Inject(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPost && len(asked) == 0 {
			asked <- struct{}{}
			<-proceed
		}
		return false
	})
	instance.Update(func(vm *cloudmock.VM) {
		vm.Events = []cloudmock.Event{{Type: "Reboot", ByUser: true, Resources: []string{"me"}, NotBefore: time.Now().Add(15 * time.Minute)}}
	})
	c.Eventually("the approval", func() error { return atLeast(len(asked), 1) })
	if status := host.Status(); status.Phase != "out" || status.Sidecar.PID != 0 {
		t.Errorf("the approval came from a host that is %+v", status)
	}
	close(proceed)
	c.Eventually("the restart to begin", func() error {
		if due := instance.VM().Events[0].NotBefore; !due.IsZero() {
			return fmt.Errorf("it is due at %s", due)
		}
		return nil
	})
}

func TestLongSidecarOnASecondaryInterfaceKeepsItsAddress(t *testing.T) {
	c := newCloudMesh(t, "")
	instance, options := c.clouds.Launch(cloudmock.VM{Provider: cloudmock.Azure}), c.plane.Configured("ledger")
	options.AgentConfig, options.OwnAddress = fmt.Sprintf("host: {azure: {endpoint: %q}}", instance.URL()), true
	host := c.StartHost(options)
	before, address := host.AwaitServing(), instance.VM().PrivateIP
	// Over loopback the agent cannot tell the primary interface, and takes the first that is listed for it.
	instance.Update(func(vm *cloudmock.VM) { vm.OtherIP = "127.78.0.1" })
	asked := instance.Requests("/metadata/scheduledevents")
	c.Check(host.Restart(t.Context()))
	host.Await("to return", func(s lab.Status) bool { return s.Serving && s.Link.Connected })
	c.Eventually("the agent to settle", func() error { return atLeast(instance.Requests("/metadata/scheduledevents"), asked+5) })
	expectUndisturbed(t, host, before)
	if got := host.Entry().Spec.GetAddress(); got != address {
		t.Errorf("its address was %s, and is %s", address, got)
	}
}
