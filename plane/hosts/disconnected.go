package hosts

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
)

// reasonReplicaLost means that the replica of the plane to which the agent was connected has died.
const reasonReplicaLost = "PlaneReplicaLost"

// notConnected decides for a host that has no open link to this replica. It is this
// replica's if the registration still says otherwise, and the leader's if no live replica is named.
func (d *decider) notConnected() {
	// The cache may not show yet the link that has just ended.
	if d.Link != nil && d.Memory.claimed && !d.holdsRegistration() && !d.sure(Registration) {
		return
	}
	named := d.status().ActiveAgentConnection
	held := named != nil && d.HolderAlive
	switch {
	case held && named.ConnectedTo != d.Replica, !held && !d.Leading:
	case d.Registration == nil:
		d.clearEntry()
	case !isOurs(d.Registration, d.Enrollment):
	case d.Enrollment != nil && enroll.Barred(d.Enrollment) != nil:
		d.removal(barredHealth(), Enrollment)
	default:
		d.reconcileDisconnected(held)
	}
}

func (d *decider) reconcileDisconnected(namesThisReplica bool) {
	record, verdict := d.copyRegistration(), d.Verdict
	if verdict.Version != record.ResourceVersion || !d.Leading {
		verdict = Verdict{}
	}
	if verdict.Action == Remove {
		d.removal(lost(), Registration)
		return
	}
	status, health := &record.Status, healthOf(d.status())
	if e := d.Enrollment; e != nil {
		status.Enrollment = e.Shown()
		status.CordonQueued = e.Spec.CordonQueued
		if e.Spec.Cordoned && health.GetReason() != onboardingv1.HealthHostLost {
			health = cordoned()
		}
	}
	if namesThisReplica {
		d.closeLink(record)
	} else if named := status.ActiveAgentConnection; named != nil && verdict.Action != Keep {
		disconnect(record, reasonReplicaLost, "replica "+named.ConnectedTo+" of the plane is gone", verdict.SilentSince, d.Now)
	}
	switch verdict.Action {
	case Check:
		status.Silence = registration.Silence{CheckedAt: &metav1.MicroTime{Time: d.Now.Truncate(time.Microsecond)}}
	case Answering:
		status.Silence = registration.Silence{SidecarAnswers: true}
	case Withdraw:
		health, status.Silence = lost(), registration.Silence{}
	default:
	}
	setHealth(record, health, d.Now)

	d.want(d.takeOut(health, status.Entry, Registration))
	d.want(d.statusWrite(record))
	// While a dead replica's link is on record, its host is most likely on its way to another replica.
	if owner := metav1.GetControllerOfNoCopy(record); status.LastSeen != nil && d.Group != nil && owner != nil && owner.UID == d.Group.UID {
		d.want(d.syncEntry(record, false))
		if relabelled := d.copyRegistration(); copyLabels(relabelled, d.Group) {
			d.want(&Write{Kind: UpdateRegistration, Object: relabelled})
		}
	}
	d.want(d.cordonInTurn())
}

// closeLink records the end of a link that this replica does not hold, whether or not it saw that end.
func (d *decider) closeLink(record *registration.WorkloadAutoRegistration) {
	var ending Ending
	if d.Link != nil {
		ending = *d.Link.Ending
	}
	// ConnectionClosed means that the agent's connection to the plane was closed.
	reason, message := "ConnectionClosed", "the link was closed"
	if ending.Silent {
		// ConnectionSilent means that the agent's heartbeats stopped arriving.
		reason, message = "ConnectionSilent", "the host stopped answering"
	}
	// Time that this replica spent stalled or cut off is not the host's silence.
	lastSeen := cmp.Or(ending.LastHeard, d.Now)
	if d.Now.Sub(lastSeen) > d.Timing.CheckAfter() {
		lastSeen = d.Now
	}
	disconnect(record, reason, message, lastSeen, d.Now)
}

func disconnect(record *registration.WorkloadAutoRegistration, reason, message string, lastSeen, now time.Time) {
	record.Status.ActiveAgentConnection, record.Status.LastSeen = nil, &metav1.MicroTime{Time: lastSeen.Truncate(time.Microsecond)}
	setCondition(record, registration.ConditionAgentConnected, false, reason, message, now)
}

func lost() *onboardingv1.Health {
	return &onboardingv1.Health{Reason: onboardingv1.HealthHostLost,
		Message: "the agent has not been heard from; check that the host is up and can reach the plane"}
}

// clearEntry deletes an entry that has outlasted its registration, as when a tool
// has cut it from its owner. A host that is still there first has time to register again.
func (d *decider) clearEntry() {
	if !d.ownsEntry() {
		return
	}
	if e := d.Enrollment; e != nil && enroll.Barred(e) == nil && !e.Spec.Cordoned {
		if e.Spec.AbsentSince == nil {
			return
		}
		if wait := d.Timing.AskAfter() - d.Now.Sub(e.Spec.AbsentSince.Time); wait > 0 {
			d.wake(wait)
			return
		}
	}
	d.removal(lost(), Registration)
}

// silenceEvents tells of what a change to the registration of a silent host means.
func silenceEvents(before, after *registration.Status) []kube.Event {
	if !after.Silence.SidecarAnswers || before.Silence.SidecarAnswers {
		return nil
	}
	// AgentSilent means that the agent does not answer but its sidecar does, so the host keeps its traffic for now.
	return []kube.Event{{Reason: "AgentSilent", Action: "Keep",
		Message: "the agent is silent, but its sidecar answers, so the host keeps its traffic for now; " +
			"nobody reports its probe meanwhile, so check that the agent runs and can reach the plane"}}
}
