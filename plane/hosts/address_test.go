package hosts

import (
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestWhoGetsAnAddressThatAnotherHas(t *testing.T) {
	const address = "10.0.0.1"
	named := func(namespace, name string) types.NamespacedName {
		return types.NamespacedName{Namespace: namespace, Name: name}
	}
	self, peer, stranger := named("shop", "vm"), named("shop", "other"), named("bank", "other")
	gone := new(registration.WorkloadAutoRegistration)
	setHealth(gone, lost(), serving(t).Now)
	for name, c := range map[string]struct {
		holders                         []Holder
		anyNetwork, confirmed, workload bool
		want                            string
	}{
		"somebody else's entry":                  {holders: []Holder{{Name: peer}}, want: "refused"},
		"one on another network":                 {holders: []Holder{{Name: peer, Network: "far"}}, want: "free"},
		"that, while the network is unknown":     {holders: []Holder{{Name: peer, Network: "far"}}, anyNetwork: true, want: "refused"},
		"a younger host":                         {holders: []Holder{{Name: self}, {Name: peer}}, want: "free"},
		"an older host":                          {holders: []Holder{{Name: peer}, {Name: self}}, want: "refused"},
		"a workload of the same machine":         {holders: []Holder{{Name: peer, MachineKey: []byte("own")}}, workload: true, want: "free"},
		"a workload of another":                  {holders: []Holder{{Name: peer, MachineKey: []byte("other")}}, workload: true, want: "refused"},
		"a lost host of the group":               {holders: []Holder{{Name: peer, Group: "web", Registration: gone}}, want: "taken"},
		"a lost host of another group":           {holders: []Holder{{Name: peer, Group: "db", Registration: gone}}, want: "refused"},
		"one of a namesake in another namespace": {holders: []Holder{{Name: stranger, Group: "web", Registration: gone}}, want: "refused"},
		"a lost host that the cloud contradicts": {holders: []Holder{{Name: stranger, Registration: gone}}, confirmed: true, want: "taken"},
		"a live host that the cloud contradicts": {holders: []Holder{{Name: stranger, Registration: new(registration.WorkloadAutoRegistration)}}, confirmed: true, want: "refused"},
	} {
		b, networks := serving(t), []string{""}
		b.Settings.Holders, b.Enrollment.Spec.PublicKey = func(string) []Holder { return c.holders }, []byte("own")
		if c.anyNetwork {
			networks = nil
		}
		if c.confirmed {
			b.Enrollment.Spec.Cloud = &onboarding.CloudFacts{Addresses: []registration.Address{{IP: address}}}
		}
		if c.workload {
			b.Enrollment.Spec.Workload = "web"
		}
		taken, got := (&decider{View: &b.View}).takeAddress(address, networks), "free"
		if taken.removal != nil {
			got = "taken"
		} else if taken.objection != nil {
			got = "refused"
		}
		if got != c.want {
			t.Errorf("held by %s, the address is %s, want %s", name, got, c.want)
		}
	}
}
