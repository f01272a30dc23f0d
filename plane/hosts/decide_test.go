package hosts

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/routes"
)

// bench is one host, with a store that holds just what the view does.
type bench struct {
	View
	t       *testing.T
	refused []WriteKind
	writes  []WriteKind
	last    Decision
}

func (b *bench) Reread(context.Context, *View, Objects) error   { return nil }
func (b *bench) Deliver(context.Context, *View, *Config) Supply { return b.Memory.supply }

func (b *bench) Write(_ context.Context, v *View, w *Write) error {
	if slices.Contains(b.refused, w.Kind) {
		return apierrors.NewForbidden(schema.GroupResource{}, "vm", errors.New("company policy"))
	}
	b.writes = append(b.writes, w.Kind)
	switch w.Kind {
	case CreateRegistration:
		w.Object.(*registration.WorkloadAutoRegistration).Status = registration.Status{}
	case UpdateRegistration:
		w.Object.(*registration.WorkloadAutoRegistration).Status = v.Registration.Status
	case UpdateEntry:
		proto.Merge(&w.Object.(*networkingv1.WorkloadEntry).Status, &v.Entry.Status)
	default:
	}
	return nil
}

func (b *bench) pass() []WriteKind {
	b.t.Helper()
	b.writes, b.Fresh, b.wrote, b.Now = nil, 0, false, b.Now.Add(time.Second)
	var err error
	if b.last, err = Pass(b.t.Context(), &b.View, b); err != nil {
		b.t.Fatal(err, b.writes)
	}
	return b.writes
}

func (b *bench) say(reason string) []WriteKind {
	b.t.Helper()
	b.Link.State.Health = &onboardingv1.Health{Healthy: reason == onboardingv1.HealthServing, Reason: reason}
	return b.pass()
}

func serving(t *testing.T) *bench {
	group := &networkingv1.WorkloadGroup{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "web"}}
	group.Spec.Template = &networking.WorkloadEntry{Labels: map[string]string{"app": "web"}}
	template, err := boot.NewTemplate(group, boot.Mesh{Revision: "default"}, boot.Settings{DefaultMode: onboardingv1.Mode_MODE_TRANSPARENT})
	if err != nil {
		t.Fatal(err)
	}
	b := &bench{t: t, View: View{
		Now: time.Unix(1e9, 0), Key: types.NamespacedName{Namespace: "shop", Name: "vm"}, Timing: usual(), Replica: "plane", Leading: true, Memory: new(Memory), Group: group,
		Enrollment: &onboarding.Enrollment{Spec: onboarding.EnrollmentSpec{Namespace: "shop", Host: "vm", Group: "web"}},
		Link: &Link{Since: time.Unix(1e9, 0), State: &onboardingv1.HostState{
			Addresses: []*onboardingv1.Address{{Ip: "10.0.0.1"}}, Sidecar: &onboardingv1.SidecarState{Generation: "a"},
		}},
		Settings: Settings{
			Revision: "default", Template: template, Routes: func(routes.Entry) routes.Routes { return nil }, Holders: func(string) []Holder { return nil },
			Packages: func(boot.Image, string, string) (*onboardingv1.Package, error) { return new(onboardingv1.Package), nil },
		},
	}}
	b.say(onboardingv1.HealthServing)
	if !b.getsTraffic() || len(b.pass()) > 0 {
		t.Fatalf("the host does not come to rest as serving: %v", b.writes)
	}
	return b
}

func TestWithdrawalIsWrittenFirstWhateverElseIsRefused(t *testing.T) {
	for name, takeOut := range map[string]func(*bench){
		"a failing probe":            func(b *bench) { b.Link.State.Health = &onboardingv1.Health{Reason: onboardingv1.HealthProbeFailed} },
		"a leave":                    func(b *bench) { b.Link.State.Leaving = true },
		"a cordon":                   func(b *bench) { b.Enrollment.Spec.Cordoned = true },
		"an eviction":                func(b *bench) { b.Enrollment.Spec.Evicted = true },
		"a cordon of a silent host":  func(b *bench) { b.Enrollment.Spec.Cordoned, b.Link = true, nil },
		"an eviction of one":         func(b *bench) { b.Enrollment.Spec.Evicted, b.Link = true, nil },
		"a lost host with no group":  func(b *bench) { b.Link, b.HolderAlive, b.Group, b.Verdict.Action = nil, false, nil, Withdraw },
		"an entry with nobody's own": func(b *bench) { b.Link, b.Registration, b.Enrollment = nil, nil, nil },
	} {
		b := serving(t)
		b.Group.Spec.GetTemplate().Weight = 2
		b.refused = []WriteKind{UpdateEntry, DeleteEntry, UpdateRegistration, UpdateRegistrationStatus, DeleteRegistration, UpdateEnrollment}
		takeOut(b)
		if !slices.Equal(b.pass(), []WriteKind{WithdrawEntry}) || b.getsTraffic() {
			t.Errorf("%s: the writes were %v", name, b.writes)
		}
	}
}

func TestHostIsToldOnlyWhatWasWritten(t *testing.T) {
	b := serving(t)
	b.refused = []WriteKind{WithdrawEntry, UpdateEntryStatus}
	b.say(onboardingv1.HealthSwitching)
	if !b.last.Standing.GetHealth().GetHealthy() || !strings.Contains(b.last.Standing.String(), "company policy") {
		t.Errorf("a host that still gets traffic was told {%v}", b.last.Standing)
	}
	b.Link.State.Leaving, b.refused = true, append(b.refused, DeleteEntry)
	b.pass()
	if !b.last.Standing.GetRegistered() {
		t.Errorf("a host that could not leave was told {%v}", b.last.Standing)
	}

	b = serving(t)
	b.Entry, b.refused = nil, []WriteKind{CreateEntry}
	b.pass()
	if healthOf(b.status()).GetReason() != onboardingv1.HealthWriteRefused {
		t.Errorf("a host with no entry is registered as %v", healthOf(b.status()))
	}
	for range 30 {
		if len(b.pass()) > 0 {
			t.Fatalf("each retry writes the registration: %v", b.writes)
		}
	}
	b.refused, b.Now = nil, b.Now.Add(refusalPause)
	b.pass()
	if !b.getsTraffic() || !healthOf(b.status()).GetHealthy() {
		t.Errorf("the host is still %v", healthOf(b.status()))
	}
}

func TestLinkThatThisReplicaDoesNotHoldIsClosed(t *testing.T) {
	b := serving(t)
	b.Link, b.Leading = nil, false
	b.pass()
	if b.status().ActiveAgentConnection != nil || b.status().LastSeen == nil {
		t.Errorf("the registration says %+v", b.status())
	}
}

func TestOnlyALostHostsAddressCanBeTaken(t *testing.T) {
	for reason, want := range map[string]bool{onboardingv1.HealthServing: false, onboardingv1.HealthHostLost: true} {
		b, holder := serving(t), &registration.WorkloadAutoRegistration{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "other"}}
		disconnect(holder, "ConnectionSilent", "", b.Now.Add(-time.Hour), b.Now)
		setHealth(holder, &onboardingv1.Health{Healthy: !want, Reason: reason}, b.Now)
		b.Entry, b.Settings.Holders = nil, func(string) []Holder {
			return []Holder{{Name: types.NamespacedName{Namespace: "shop", Name: "other"}, Group: "web", Registration: holder}}
		}
		if slices.Contains(b.pass(), RemoveHolder) != want || b.getsTraffic() != want {
			t.Errorf("with a silent holder that is %s the writes were %v", reason, b.writes)
		}
	}
}

func TestOtherToolsMarksStay(t *testing.T) {
	b := serving(t)
	for _, meta := range []*metav1.ObjectMeta{&b.Entry.ObjectMeta, &b.Registration.ObjectMeta} {
		meta.Labels["cost-center"], meta.OwnerReferences = "42", append(meta.OwnerReferences, metav1.OwnerReference{UID: "backup"})
	}
	if len(b.pass()) > 0 {
		t.Errorf("they caused the writes %v", b.writes)
	}
	b.Group.Spec.GetTemplate().Labels = map[string]string{"tier": "front"}
	b.pass()
	if b.Entry.Labels["cost-center"] != "42" || b.Entry.Labels["app"] != "" || b.Entry.Labels["tier"] != "front" || len(b.Entry.OwnerReferences) != 2 {
		t.Errorf("after an edit of the group the entry is %+v", b.Entry.ObjectMeta)
	}
}

func TestFlappingAndChatterAreDamped(t *testing.T) {
	b, writes := serving(t), 0
	for second := range 200 {
		reason := []string{onboardingv1.HealthProbeFailed, onboardingv1.HealthServing}[second%2]
		writes += len(b.say(reason))
		if reason != onboardingv1.HealthServing && b.getsTraffic() {
			t.Fatal("a withdrawal was delayed")
		}
	}
	if writes > 100 {
		t.Errorf("200 changes of health cost %d writes", writes)
	}
	b.Now = b.Now.Add(b.last.Wake)
	b.pass()
	if !b.getsTraffic() {
		t.Error("a host that has settled stays out")
	}

	b, writes = serving(t), 0
	for i := range 600 {
		b.Now, b.Link.State.AgentVersion = b.Now.Add(-900*time.Millisecond), fmt.Sprint(i)
		writes += len(b.pass())
	}
	if writes > 100 || !slices.Contains(b.say(onboardingv1.HealthProbeFailed), WithdrawEntry) {
		t.Errorf("ten changes a second for a minute cost %d writes, and then a failure caused %v", writes, b.writes)
	}
}

func TestMissingAccountIsTheReasonOnlyForAHostThatItKeepsOut(t *testing.T) {
	missing := Supply{Problem: "it does not exist", NoAccount: "it does not exist"}
	for _, c := range []struct {
		supply           Supply
		says, root, want string
	}{
		{missing, "Starting", "", "NoServiceAccount"},
		{missing, "SidecarNotReady", "", "NoServiceAccount"},
		{missing, "ProbeFailed", "a root", "ProbeFailed"},
		{missing, "Serving", "", "Serving"},
		{missing, "Cordoned", "", "Cordoned"},
		{missing, "Leaving", "", "Leaving"},
		{Supply{Problem: "another"}, "Starting", "", "Starting"},
	} {
		b := serving(t)
		b.Memory.supply, b.Link.State.CertificateRoot = c.supply, c.root
		b.say(c.says)
		if b.last.Standing.GetHealth().GetReason() != c.want {
			t.Errorf("a host that says %q with the root %q is %v, want %s", c.says, c.root, b.last.Standing.GetHealth(), c.want)
		}
	}
}

func TestEntryMovesToAnotherNetworkOnlyOnceItsAddressIsCheckedThere(t *testing.T) {
	for name, keepFromChecking := range map[string]func(*bench){
		"a silent host":    func(b *bench) { b.Link = nil },
		"an invalid group": func(b *bench) { b.Settings.Template = nil },
	} {
		b := serving(t)
		keepFromChecking(b)
		b.Group.Spec.GetTemplate().Network = "the victim's"
		b.pass()
		if b.Entry.Spec.GetNetwork() != "" {
			t.Errorf("with %s the entry moved", name)
		}
	}
}

func TestRevisionThatAHostHasProvenOutlastsARegistrationThatIsBehind(t *testing.T) {
	b := serving(t)
	b.Enrollment.Spec.Proven.Revision, b.Link.State.Sidecar.Revision = "canary", "canary"
	b.refused = []WriteKind{UpdateRegistrationStatus}
	b.pass()
	if b.Enrollment.Spec.Proven.Revision != "canary" {
		t.Errorf("the host could not go back to its revision: its enrollment has %+v", b.Enrollment.Spec.Proven)
	}
	b.Link.State.Sidecar.Revision = "unheard-of"
	b.pass()
	if b.Enrollment.Spec.Proven.Revision == "unheard-of" {
		t.Error("the host chose a revision for itself")
	}
}

func TestAddressClashNamesNoHostOfAnotherNamespace(t *testing.T) {
	b := serving(t)
	b.Entry, b.Settings.Holders = nil, func(string) []Holder { return []Holder{{Name: types.NamespacedName{Namespace: "bank", Name: "vault"}}} }
	b.pass()
	if message := healthOf(b.status()).GetMessage(); !strings.Contains(message, "another namespace") || strings.Contains(message, "bank") {
		t.Errorf("the registration says %q", message)
	}
}
