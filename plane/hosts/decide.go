package hosts

import (
	"cmp"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/kube"
)

// refusalPause is the wait before a write that the API server refused is tried again.
const refusalPause = 3 * time.Second

// Decision is the next thing to do for a host. Reread comes first, then Write, and the rest counts only when there is neither.
type Decision struct {
	// Reread names what must come from the API server before anything is decided.
	Reread Objects
	Write  *Write
	// Config is what a connected host must be sent. It need not wait for the writes.
	Config   *Config
	Standing *onboardingv1.Standing
	// Refusal ends the link.
	Refusal *onboardingv1.Refusal
	// Wake is the time after which to decide again, even if nothing changes.
	Wake time.Duration
}

// WriteKind says what a write does, and to which object.
type WriteKind int

// The values of WriteKind.
const (
	// WithdrawEntry writes only the entry's Healthy condition, which no webhook of Istio's covers.
	WithdrawEntry WriteKind = iota
	CreateEntry
	UpdateEntry
	UpdateEntryStatus
	DeleteEntry
	CreateRegistration
	UpdateRegistration
	UpdateRegistrationStatus
	DeleteRegistration
	UpdateEnrollment
	DeleteEnrollment
	// RemoveHolder deletes the registration and then the entry of a lost host whose address is reused.
	RemoveHolder
)

// Write is one compare-and-swap.
type Write struct {
	Kind   WriteKind
	Object client.Object
	// Events are recorded on the object once it is written, and Audit is then logged.
	Events []kube.Event
	Audit  Audit

	// needs are the objects on whose cached word the write must not be made.
	needs Objects
	// urgent marks a write that takes traffic away, and so waits for nothing.
	urgent bool
	// recovers marks the return of a host from a fault.
	recovers bool
}

// Audit is a line of the audit log: the action's name, and the same in words. It is empty for a write that needs none.
type Audit struct{ Action, Message string }

// Decide compares what a host's records are with what they should be, and returns
// the first write that brings them closer. It works only from what it sees, so it
// repairs a wrong record whatever the cause. It does no I/O and changes nothing.
func Decide(v *View) Decision {
	d := &decider{View: v}
	if v.Link != nil && v.Link.Ending == nil {
		d.connected()
	} else {
		d.notConnected()
	}
	d.want(d.dismissal())
	return d.out
}

type decider struct {
	*View
	out Decision
	// refusal is the API server's reason for the first wanted write that it has refused.
	refusal string
	// deferred says that a write waits because the host has made too many.
	deferred bool
}

func (d *decider) decided() bool { return d.out.Write != nil || d.out.Reread != 0 }

// want makes a write the next one, unless an earlier one is, or it must wait. A refused write holds up no other.
func (d *decider) want(write *Write) {
	if write == nil || d.decided() {
		return
	}
	if refused, found := d.Memory.refused[write.Kind]; found && d.Now.Sub(refused.at) < refusalPause {
		d.refusal = cmp.Or(d.refusal, refused.message)
		d.wake(refusalPause - d.Now.Sub(refused.at))
		return
	}
	if wait := changeLimit().wait(d.Memory.changes, d.Now); wait > 0 && !write.urgent && !d.wrote {
		d.deferred = true
		d.wake(wait)
		return
	}
	if d.sure(write.needs) {
		d.out.Write = write
	}
}

// sure reports whether some objects are fresh, and otherwise asks for them.
func (d *decider) sure(objects Objects) bool {
	if !d.decided() {
		d.out.Reread = objects &^ d.Fresh
	}
	return objects&^d.Fresh == 0
}

// refuse ends the link, but not on the word of a cache.
func (d *decider) refuse(refusal *onboardingv1.Refusal, shownBy Objects) {
	if d.sure(shownBy) {
		d.out.Refusal = refusal
	}
}

func (d *decider) wake(after time.Duration) { d.out.Wake = sooner(d.out.Wake, after) }

// removal deletes a host's entry and then its registration. The garbage collector would delete the entry too, but at its own pace.
func (d *decider) removal(health *onboardingv1.Health, needs Objects) {
	if d.ownsEntry() && d.Entry.DeletionTimestamp == nil {
		d.want(&Write{Kind: DeleteEntry, Object: d.Entry.DeepCopy(), needs: needs, urgent: true})
	}
	// Another tool's finalizer or policy may keep the entry.
	d.want(d.withdrawal(health, needs))
	if record := d.Registration; record != nil && record.DeletionTimestamp == nil && !d.getsTraffic() {
		write := &Write{Kind: DeleteRegistration, Object: record.DeepCopy(), needs: needs, urgent: true}
		if health.GetReason() == onboardingv1.HealthHostLost {
			write.Audit = Audit{"remove", "removed a silent host"}
		}
		d.want(write)
	}
}

// dismissal ends the grace period of a host that policy no longer admits.
func (d *decider) dismissal() *Write {
	e := d.Enrollment
	if !d.Leading || !d.Verdict.Dismiss || e == nil || e.Spec.Dismissed ||
		e.Spec.UnadmittedSince == nil || d.Now.Sub(e.Spec.UnadmittedSince.Time) < d.Timing.Grace {
		return nil
	}
	dismissed := e.DeepCopy()
	dismissed.Spec.Dismissed = true
	return &Write{Kind: UpdateEnrollment, Object: dismissed, Audit: Audit{"dismiss", "dismissed a host that policy no longer admits"}}
}
