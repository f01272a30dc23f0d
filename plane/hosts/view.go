package hosts

import (
	"net/netip"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/rollout"
	"mesh.internal/onboarding/plane/routes"
)

// View is all that the decision about one host reads. An object that does not exist is nil.
type View struct {
	Now    time.Time
	Key    types.NamespacedName
	Timing Timing
	// Replica is the one that decides.
	Replica string
	Leading bool

	Enrollment   *onboarding.Enrollment
	Registration *registration.WorkloadAutoRegistration
	Entry        *networkingv1.WorkloadEntry
	Group        *networkingv1.WorkloadGroup
	GroupState   onboarding.GroupStateSpec
	// Fresh says which of those came from the API server in this pass, and not from the cache.
	Fresh Objects
	// HolderAlive says that the replica which the registration names can still hold that link.
	HolderAlive bool

	// Link is nil unless this replica holds the host's link, or has just lost it.
	Link *Link
	// Settings are there only for a host with an open link and a group.
	Settings Settings
	// Verdict is what the leader's last sweep found due.
	Verdict Verdict
	Memory  *Memory

	// displaced are the dead hosts that this pass has removed, which the cache may still show.
	displaced []types.NamespacedName
	// wrote says that this pass has had its share of the host's writes.
	wrote bool
}

// Objects is a set of the kinds in a view.
type Objects uint8

// The members of Objects.
const (
	Enrollment Objects = 1 << iota
	Registration
	Entry
	Group
	GroupState
)

// Link is a link and the host's last word on it.
type Link struct {
	Hello  *onboardingv1.Hello
	Source netip.Addr
	Since  time.Time
	State  *onboardingv1.HostState
	// Ending is nil while the link is open.
	Ending *Ending
}

// Ending is how a link ended.
type Ending struct {
	// Silent is true if the host stopped answering, and false if the link was closed.
	Silent bool
	// LastHeard is zero if the plane ended the link, which is no sign of a lost host.
	LastHeard time.Time
}

// Settings is what the rest of the cluster says about a connected host. Its functions only read.
type Settings struct {
	// Objection is set if policy no longer admits the host.
	Objection *onboardingv1.Refusal
	// GroupKind has the version of Istio's API that the cluster serves.
	GroupKind schema.GroupVersionKind
	Revision  string
	// Template is nil while the group's settings are not valid, and Invalid then says why.
	Template *boot.Template
	Invalid  string
	// Proven is the group's last template that a host has served on. It is needed only for a new host.
	Proven   *boot.Template
	Plan     rollout.Plan
	Packages rollout.Packages
	// AgentPlan and AgentReleases are the same for the host's agent.
	AgentPlan     rollout.Plan
	AgentReleases AgentReleases
	Routes        func(routes.Entry) routes.Routes
	// Holders returns who has an address or a DNS name, on any network.
	Holders func(address string) []Holder
}

// Memory is what a replica keeps from one pass over a link to the next. Losing it does no harm.
type Memory struct {
	// claimed says that the registration has named this link.
	claimed bool
	// known says which of the two versions the API server has given, and uncertain which a failed write may have changed.
	known, uncertain    Objects
	registration, entry string
	supply              Supply
	// refused holds the writes that the API server has turned down.
	refused map[WriteKind]refusedWrite
	// These run ahead of the clock while a host recovers, or changes its records, too often.
	recoveries, changes time.Time
}

// learn notes the versions of what is fresh in a view.
func (m *Memory) learn(v *View) {
	record, entry := v.versions()
	if v.Fresh&Registration != 0 {
		m.registration, m.claimed = record, m.claimed || v.holdsRegistration()
	}
	if v.Fresh&Entry != 0 {
		m.entry = entry
	}
	m.known, m.uncertain = m.known|v.Fresh, m.uncertain&^v.Fresh
}

// doubts returns the records whose cached copy may be behind. Deciding on one could skip a write, and tell a host that it was made.
func (v *View) doubts() Objects {
	m := v.Memory
	doubted := m.uncertain
	record, entry := v.versions()
	if m.known&Registration != 0 && record != m.registration {
		doubted |= Registration
	}
	// An earlier link's writes show in the two disagreeing.
	if m.known&Entry != 0 && entry != m.entry || m.known&Entry == 0 && v.entryIsHealthy() != healthOf(v.status()).GetHealthy() {
		doubted |= Entry
	}
	return doubted
}

func (v *View) versions() (record, entry string) {
	if v.Registration != nil {
		record = v.Registration.ResourceVersion
	}
	if v.Entry != nil {
		entry = v.Entry.ResourceVersion
	}
	return record, entry
}

type refusedWrite struct {
	message string
	at      time.Time
}

// Supply is what went wrong in getting a host's tokens and roots.
type Supply struct {
	// Problem says why the host cannot have a whole boot config.
	Problem string
	// NoAccount says so if the service account of the host's sidecar does not exist.
	NoAccount string
	Warning   string
}
