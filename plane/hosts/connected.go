package hosts

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
)

const (
	// recheck is the pause before another look at a problem that no event announces the end of.
	recheck     = 2 * time.Second
	maxWarnings = 16
)

// connected decides for a host whose link this replica holds.
func (d *decider) connected() {
	if !d.sure(d.doubts()) {
		return
	}
	enrollment, leaving := d.Enrollment, d.Link.State.GetLeaving()
	if enrollment == nil && !leaving || enrollment != nil && !d.isEnrolled(enrollment) {
		d.refuse(enroll.NotEnrolled(), Enrollment)
		return
	}
	if refusal := d.checkOwnership(); refusal != nil {
		d.refuse(refusal, Registration)
		return
	}
	switch {
	case leaving:
		d.leave()
	case enroll.Barred(enrollment) != nil:
		d.removal(barredHealth(), Enrollment)
		d.refuse(enroll.Barred(enrollment), Enrollment|Entry)
	case d.Group == nil || d.Group.DeletionTimestamp != nil:
		d.refuse(enroll.GroupMissing(types.NamespacedName{Namespace: enrollment.Spec.Namespace, Name: enrollment.Spec.Group}), Group)
	case d.Settings.Objection != nil && d.Registration == nil:
		// The grace period is for hosts that are registered, which are all that the sweep sees.
		d.refuse(d.Settings.Objection, Registration)
	case d.falseAddress() != nil:
		d.refuse(d.falseAddress(), Enrollment)
	default:
		d.register()
	}
}

func (d *decider) isEnrolled(enrollment *onboarding.Enrollment) bool {
	return bytes.Equal(enrollment.Spec.PublicKey, d.Link.Hello.GetPublicKey()) && enroll.HostKey(enrollment) == d.Key
}

// leave removes a host that is going away.
func (d *decider) leave() {
	state, enrollment := d.Link.State, d.Enrollment
	d.removal(&onboardingv1.Health{Reason: onboardingv1.HealthLeaving}, 0)
	if !d.sure(Registration | Entry) {
		return
	}
	// A host cannot shed what an operator has decided about it.
	if enrollment != nil && enrollment.Spec.Evicted {
		d.refuse(enroll.Barred(enrollment), Enrollment)
		return
	}
	if enrollment != nil && state.GetForget() && !enrollment.Spec.Cordoned && !enrollment.Spec.CordonQueued && enrollment.DeletionTimestamp == nil {
		d.want(&Write{Kind: DeleteEnrollment, Object: enrollment.DeepCopy(), urgent: true, Audit: Audit{"leave", "a host left the mesh"}})
	}
	d.out.Standing = d.standing(&onboardingv1.Health{Reason: onboardingv1.HealthLeft}, nil)
	d.out.Standing.Registered = d.refusal != ""
}

// register brings a host's records in line with its state, and tells it what they hold.
func (d *decider) register() {
	state, last := d.Link.State, d.status()
	labels, refused := boot.HostLabels(d.Group, state.GetLabels())
	assigned := d.assign()
	record := d.copyRegistration()
	record.Spec = recordSpec(d.Enrollment, state, labels, assigned.inUse)
	record.Status.Enrollment = d.Enrollment.Shown()
	own(&record.ObjectMeta, metav1.NewControllerRef(d.Group, d.Settings.GroupKind), d.Group.Name, nil, nil)
	copyLabels(record, d.Group)
	// While the group's settings are not valid, the entry stays as it is.
	if template := d.Settings.Template; template != nil {
		var denied []string
		record.Status.Entry, denied = template.EntryStatus(state, last.Entry, d.Enrollment.Spec.Workload != "")
		refused = append(refused, denied...)
	}
	if d.Enrollment.Spec.Workload != "" {
		var denied []string
		record.Status.HostPorts, denied = boot.HostPorts(d.Group, state.GetHostPorts())
		refused = append(refused, denied...)
	}
	placed := d.place(record)
	record.Status.Address, record.Status.Sidecar = placed.address, assigned.status
	routed, forwards, misrouted := d.route(record)
	d.out.Config = assigned.config(boot.Host{
		Name: record.Name, Address: placed.address, RoutedPorts: routed, Workload: d.Enrollment.Spec.Workload != "", Forwards: forwards,
		Labels: boot.WithClusterLabels(d.Group, labels, d.Enrollment.Spec.ClusterLabels), Restart: d.Enrollment.Spec.Restart,
		Locality: record.Spec.Registration.Host.Locality, Uninjected: !state.GetSidecar().GetInjected(),
	}, state)
	problem := cmp.Or(d.out.Config.problem, d.Memory.supply.Problem)
	health := d.damp(d.verdict(placed.objection, problem), healthOf(last))
	warnings := slices.Concat(d.warnings(problem), assigned.warnings, placed.warnings, misrouted, refused, assigned.advice)
	d.describe(record)
	conditions := slices.Clone(record.Status.Conditions)
	setHealth(record, health, d.Now)

	d.want(d.takeOut(health, record.Status.Entry, 0))
	d.want(placed.removal)
	// The entry is worked out first, since the registration must say so if it is refused.
	entryWrite := d.syncEntry(record, true)
	if message := d.entryRefusal(entryWrite); message != "" {
		if health.GetHealthy() && !d.entryFits(record) {
			health = &onboardingv1.Health{Reason: onboardingv1.HealthWriteRefused, Message: message}
			record.Status.Conditions = conditions
			setHealth(record, health, d.Now)
		} else {
			warnings = slices.Insert(warnings, 0, message)
		}
	}
	record.Status.Warnings = warnings[:min(len(warnings), maxWarnings)]
	d.writeRegistration(record)
	// The registration is the lock: only the link that it names may add to the entry.
	if d.holdsRegistration() && last.Address == placed.address {
		d.want(entryWrite)
	}
	d.want(d.enrollmentWrite(assigned.status))
	if d.deferred {
		return
	}
	d.out.Standing = d.standing(health, record.Status.Warnings)
	d.out.Standing.Registered, d.out.Standing.Permit = d.Registration != nil, d.permit(assigned.status)
	d.out.Standing.Agent = d.agentOffer()
}

// verdict decides whether a connected host should get traffic.
func (d *decider) verdict(objection *onboardingv1.Health, problem string) *onboardingv1.Health {
	state := d.Link.State
	switch {
	case objection != nil:
		d.wake(recheck)
		return objection
	case d.Enrollment.Spec.Cordoned:
		return cordoned()
	case problem != "" && !state.GetHealth().GetHealthy() && state.GetSidecar().GetGeneration() == "":
		return &onboardingv1.Health{Reason: onboardingv1.HealthNoBootConfig, Message: problem}
	case d.Memory.supply.NoAccount != "" && awaitsCertificate(state):
		return &onboardingv1.Health{Reason: onboardingv1.HealthNoServiceAccount, Message: d.Memory.supply.NoAccount}
	case state.GetHealth() != nil:
		return state.GetHealth()
	default:
		// A restarted agent has yet to probe. Nothing changes until it has.
		return healthOf(d.status())
	}
}

// awaitsCertificate reports whether a host has no certificate, and is out of rotation by nobody's choice.
func awaitsCertificate(state *onboardingv1.HostState) bool {
	switch state.GetHealth().GetReason() {
	case "", onboardingv1.HealthCordoned, onboardingv1.HealthLeaving, onboardingv1.HealthSwitching:
		return false
	}
	return !state.GetHealth().GetHealthy() && state.GetCertificateRoot() == ""
}

func cordoned() *onboardingv1.Health {
	return &onboardingv1.Health{Reason: onboardingv1.HealthCordoned, Message: "an operator cordoned the host; undo that with `onboarding-plane uncordon`"}
}

func barredHealth() *onboardingv1.Health {
	return &onboardingv1.Health{Reason: onboardingv1.HealthLeaving, Message: "the host is evicted, or policy no longer admits it"}
}

func (d *decider) warnings(problem string) (warnings []string) {
	if objection := d.Settings.Objection; objection != nil {
		warnings = append(warnings, "policy no longer admits the host, which will be removed: "+objection.GetMessage())
	}
	if d.Enrollment.Spec.Corrected != nil {
		warnings = append(warnings, "what the cloud now says of the host did not meet policy, so it may be refused after its next stop; run `onboarding-plane check`")
	}
	if failure := d.Enrollment.Spec.LookUpFailure; failure != nil {
		warnings = append(warnings, "policy judges the host by old facts: "+failure.Message)
	}
	if warning := d.Memory.supply.Warning; warning != "" {
		warnings = append(warnings, warning)
	}
	if problem != "" {
		warnings = append(warnings, "the boot config cannot be renewed: "+problem)
	}
	return warnings
}

// describe fills in the status of a connected host's registration.
func (d *decider) describe(record *registration.WorkloadAutoRegistration) {
	status, link, spec := &record.Status, d.Link, &d.Enrollment.Spec
	status.ActiveAgentConnection = &registration.AgentConnection{ConnectedTo: d.Replica,
		Since: &metav1.MicroTime{Time: link.Since}, Instance: link.Hello.GetInstance()}
	status.LastSeen, status.Silence, status.Machine = nil, registration.Silence{}, cmp.Or(link.Hello.GetMachine(), status.Machine)
	status.MeshRoots, status.PlaneRoots = link.State.GetMeshRoots(), link.State.GetPlaneRoots()
	status.Hostname, status.StatusPort = link.State.GetHostname(), int32(link.State.GetStatusPort()) //nolint:gosec // The link has bounded it.
	status.Agent = agentStatus(link.State.GetAgentUpdate())
	switch link.State.GetInspections() {
	case onboardingv1.HostState_INSPECTIONS_ON:
		status.Inspections = registration.InspectionsOn
	case onboardingv1.HostState_INSPECTIONS_OFF:
		status.Inspections = registration.InspectionsOff
	default:
		status.Inspections = ""
	}
	if link.State.GetHealth() != nil {
		status.CertificateRoot = link.State.GetCertificateRoot()
	}
	status.BrakeReleased, status.CordonQueued = status.BrakeReleased && spec.UnadmittedSince != nil, spec.CordonQueued
	// ConnectionEstablished means that the agent is connected to the plane.
	setCondition(record, registration.ConditionAgentConnected, true, "ConnectionEstablished", "", d.Now)
	noteRejection(record, link.State, d.Now)
}

// standing tells a host what its entry really says, since an agent stops its sidecar on hearing that it is withdrawn.
func (d *decider) standing(health *onboardingv1.Health, warnings []string) *onboardingv1.Standing {
	standing := &onboardingv1.Standing{Sequence: d.Link.State.GetSequence(), Health: health, Warnings: warnings}
	switch serves := d.getsTraffic(); {
	case serves && !health.GetHealthy():
		standing.Health = &onboardingv1.Health{Healthy: true, Reason: onboardingv1.HealthServing}
	case !serves && health.GetHealthy():
		standing.Health = &onboardingv1.Health{Reason: onboardingv1.HealthWriteRefused, Message: d.refusal}
	}
	if d.refusal != "" && d.refusal != standing.GetHealth().GetMessage() && !slices.Contains(warnings, d.refusal) {
		standing.Warnings = append([]string{d.refusal}, warnings...)
	}
	return standing
}

// enrollmentWrite stores what must outlast the registration.
func (d *decider) enrollmentWrite(status registration.SidecarStatus) *Write {
	last := &d.Enrollment.Spec
	spec, write := *last, &Write{Kind: UpdateEnrollment}
	if objection := d.Settings.Objection; objection == nil {
		spec.UnadmittedSince = nil
	} else if spec.UnadmittedSince == nil {
		spec.UnadmittedSince = &metav1.Time{Time: d.Now}
		// NoLongerAdmitted means that policy has stopped admitting a host, which is removed after the grace period.
		write.Events = []kube.Event{{Reason: "NoLongerAdmitted", Action: "Admit", Message: spec.Host + ": " + objection.GetMessage()}}
	}
	if status.Running != "" {
		spec.Proven = d.proven(status)
	}
	if spec.UnadmittedSince == last.UnadmittedSince && spec.Proven == last.Proven {
		return d.cordonInTurn()
	}
	enrollment := d.Enrollment.DeepCopy()
	enrollment.Spec.UnadmittedSince, enrollment.Spec.Proven, write.Object = spec.UnadmittedSince, spec.Proven, enrollment
	return write
}

// cordonInTurn carries out one host's part of a bulk cordon.
func (d *decider) cordonInTurn() *Write {
	if d.Enrollment == nil || !d.Enrollment.Spec.CordonQueued || d.GroupState.TurnOf(d.Key.Name).Kind != onboarding.TurnCordon {
		return nil
	}
	enrollment := d.Enrollment.DeepCopy()
	enrollment.Spec.Cordoned, enrollment.Spec.CordonQueued = true, false
	return &Write{Kind: UpdateEnrollment, Object: enrollment, needs: GroupState}
}
