package hosts

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/kube/naming"
)

// addressIndex files entries by their address, and registrations by an address that their entry may not show.
const addressIndex = "address"

func addressKey(address string) string {
	if parsed, err := netip.ParseAddr(address); err == nil {
		return parsed.Unmap().String()
	}
	return address
}

func indexAddress(object client.Object) []string {
	switch object := object.(type) {
	case *networkingv1.WorkloadEntry:
		return []string{addressKey(object.Spec.GetAddress())}
	case *registration.WorkloadAutoRegistration:
		if entry := object.Status.Entry; object.Status.Address != "" && (entry.OnlyWhileHealthy || entry.DNSName != "") {
			return []string{object.Status.Address, entry.DNSName}
		}
	}
	return nil
}

// Holder is an entry, or a host that keeps its address while its entry does not show it.
type Holder struct {
	Name           client.ObjectKey
	Group, Network string
	Created        time.Time
	// Registration is nil for an entry that is not a host's.
	Registration *registration.WorkloadAutoRegistration
	// MachineKey is set for one of a machine's several workloads, which share its address.
	MachineKey []byte
}

// holders returns from the cache who has an address, with the oldest first.
func (h *Hosts) holders(ctx context.Context, address string) (found []Holder) {
	var entries networkingv1.WorkloadEntryList
	var records registration.WorkloadAutoRegistrationList
	at := client.MatchingFields{addressIndex: addressKey(address)}
	// The cache fails only while the plane stops.
	_ = errors.Join(h.Cluster.List(ctx, &entries, at, client.UnsafeDisableDeepCopy), h.Cluster.List(ctx, &records, at, client.UnsafeDisableDeepCopy))
	add := func(object client.Object, network string) {
		name := client.ObjectKeyFromObject(object)
		if !slices.ContainsFunc(found, func(each Holder) bool { return each.Name == name }) {
			record, _ := kube.Get[registration.WorkloadAutoRegistration](ctx, h.Cluster, name, client.UnsafeDisableDeepCopy)
			holder := Holder{Name: name, Group: object.GetLabels()[kube.GroupLabel],
				Network: network, Created: object.GetCreationTimestamp().Time, Registration: record}
			if enrollment, _ := enroll.OfHost(ctx, h.Cluster, name); enrollment != nil && enrollment.Spec.Workload != "" {
				holder.MachineKey = enrollment.Spec.PublicKey
			}
			found = append(found, holder)
		}
	}
	for i := range records.Items {
		add(&records.Items[i], records.Items[i].Status.Entry.Network)
	}
	for _, entry := range entries.Items {
		add(entry, entry.Spec.GetNetwork())
	}
	slices.SortFunc(found, func(a, b Holder) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name.String(), b.Name.String()))
	})
	return found
}

// placement is the address for a host's entry, or why it can have no entry.
type placement struct {
	address   string
	objection *onboardingv1.Health
	// removal is of a lost host that has the address.
	removal  *Write
	warnings []string
}

func (d *decider) place(record *registration.WorkloadAutoRegistration) placement {
	if d.Entry != nil && !d.ownsEntry() {
		return placement{objection: &onboardingv1.Health{Reason: onboardingv1.HealthNameInUse,
			Message: "somebody else made a WorkloadEntry named " + d.Entry.Name + "; delete it"}}
	}
	address, objection := chooseAddress(record.Spec.Registration, d.Link.Source)
	if objection != nil {
		return placement{objection: objection}
	}
	if d.Enrollment.Spec.Workload != "" && strings.Contains(address, ":") {
		return placement{objection: &onboardingv1.Health{Reason: onboardingv1.HealthNoAddress,
			Message: "a host with several workloads takes requests over IPv4 only, and its address is " + address + "; name an IPv4 address with --address"}}
	}
	networks := []string{cmp.Or(d.Group.Spec.GetTemplate().GetNetwork(), record.Status.Entry.Network)}
	switch template := d.Settings.Template; {
	// An entry that names no network is on the cluster's.
	case template != nil && (networks[0] == "" || networks[0] == template.ClusterNetwork):
		networks = []string{"", template.ClusterNetwork}
	// With no template that network's name is unknown, so a new address must be free on all.
	case template == nil && address != d.status().Address:
		networks = nil
	case template == nil && d.Entry != nil:
		networks = []string{d.Entry.Spec.GetNetwork()}
	}
	for _, wanted := range []string{address, record.Status.Entry.DNSName} {
		if taken := d.takeAddress(wanted, networks); taken.objection != nil {
			return taken
		}
	}
	placed := placement{address: address}
	if cloud := d.Enrollment.Spec.Cloud; cloud != nil && cloud.LookedUp && !cloudConfirms(d.Enrollment, address) {
		placed.warnings = []string{"the cloud's API does not list address " + address + " for this host"}
	}
	return placed
}

// chooseAddress returns the address for a host's entry, or why it has none.
func chooseAddress(report registration.Report, source netip.Addr) (string, *onboardingv1.Health) {
	wanted := report.Settings.ConnectedOver
	i := slices.IndexFunc(report.Host.Addresses, func(a registration.Address) bool { return a.Type == wanted })
	if i < 0 {
		return "", &onboardingv1.Health{Reason: onboardingv1.HealthNoAddress, Message: fmt.Sprintf(
			"settings.connectedOver is %s, but the host has no such address; give it one with --address", wanted)}
	}
	text := report.Host.Addresses[i].IP
	// A loopback or link-local address would send callers to their own machine or its metadata service.
	if address, err := netip.ParseAddr(text); err != nil || !address.IsGlobalUnicast() && (!address.IsLoopback() || !source.IsLoopback()) {
		return "", &onboardingv1.Health{Reason: onboardingv1.HealthNoAddress,
			Message: text + " cannot be reached from other machines; name another address with --address"}
	}
	return text, nil
}

func cloudConfirms(enrollment *onboarding.Enrollment, address string) bool {
	cloud := enrollment.Spec.Cloud
	return cloud != nil && slices.ContainsFunc(cloud.Addresses, func(a registration.Address) bool { return a.IP == address })
}

// takeAddress objects to an address that another has on any of some networks, or with none on any at all.
// It has the holder removed if that is lost, and is of the host's group or the cloud contradicts it.
func (d *decider) takeAddress(address string, networks []string) (taken placement) {
	if address == "" {
		return taken
	}
	for _, holder := range d.Settings.Holders(address) {
		if networks != nil && !slices.Contains(networks, holder.Network) || slices.Contains(d.displaced, holder.Name) {
			continue
		}
		// Two that took the address in the same instant settle it by age.
		if holder.Name == d.Key {
			break
		}
		if own := &d.Enrollment.Spec; own.Workload != "" && bytes.Equal(holder.MachineKey, own.PublicKey) {
			continue
		}
		// A team reads these messages, and must not learn the names of another's hosts.
		sameNamespace, entry, taker := holder.Name.Namespace == d.Key.Namespace, "a WorkloadEntry of another namespace", "a host of another namespace"
		if sameNamespace {
			entry, taker = "WorkloadEntry "+holder.Name.String(), d.Key.Name
		}
		taken.objection = &onboardingv1.Health{Reason: onboardingv1.HealthAddressInUse, Message: fmt.Sprintf(
			"%s already has address %s on this network; remove that host or entry, or give this one another address or network", entry, address)}
		sameGroup := sameNamespace && holder.Group == naming.LabelValue(d.Group.Name)
		if record := holder.Registration; record != nil && isLost(&record.Status) && (sameGroup || cloudConfirms(d.Enrollment, address)) {
			taken.removal = &Write{Kind: RemoveHolder, Object: record.DeepCopy(),
				Audit: Audit{"remove", "removed a dead host whose address is reused"}, Events: []kube.Event{
					// AddressReused means that a new host took the address of a dead one, whose records were removed.
					{Reason: "AddressReused", Action: "Remove",
						Message: fmt.Sprintf("%s took address %s from %s, which is gone", taker, address, holder.Name), Normal: true},
				}}
		}
		break
	}
	return taken
}
