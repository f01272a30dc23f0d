package hosts

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/kube/naming"
)

func registrationKind() schema.GroupVersionKind {
	return registration.GroupVersion().WithKind("WorkloadAutoRegistration")
}

// isOurs also knows a registration from which another tool has taken the plane's label.
func isOurs(record *registration.WorkloadAutoRegistration, enrollment *onboarding.Enrollment) bool {
	return enrollment != nil || record.Labels[kube.GroupLabel] != ""
}

// groupOf names a host's group, by whichever of its records exists.
func groupOf(record *registration.WorkloadAutoRegistration, enrollment *onboarding.Enrollment) types.NamespacedName {
	switch {
	case enrollment != nil:
		return types.NamespacedName{Namespace: enrollment.Spec.Namespace, Name: enrollment.Spec.Group}
	case record == nil:
		return types.NamespacedName{}
	}
	if owner := metav1.GetControllerOfNoCopy(record); owner != nil {
		return types.NamespacedName{Namespace: record.Namespace, Name: owner.Name}
	}
	return types.NamespacedName{Namespace: record.Namespace, Name: record.Labels[kube.GroupLabel]}
}

// status returns that of the registration, which is empty if there is none. It must not be changed.
func (v *View) status() *registration.Status {
	if v.Registration == nil {
		return new(registration.Status)
	}
	return &v.Registration.Status
}

func (v *View) copyRegistration() *registration.WorkloadAutoRegistration {
	if v.Registration == nil {
		return &registration.WorkloadAutoRegistration{ObjectMeta: metav1.ObjectMeta{Namespace: v.Key.Namespace, Name: v.Key.Name}}
	}
	return v.Registration.DeepCopy()
}

// recordSpec returns a registration's spec, given the labels that the host may add and the sidecar it has or is to get.
func recordSpec(enrollment *onboarding.Enrollment, state *onboardingv1.HostState, labels map[string]string, sidecar registration.IstioSidecar) registration.Spec {
	report := registration.Report{
		Agent:    registration.Agent{Version: cmp.Or(state.GetAgentVersion(), "unknown")},
		Sidecar:  registration.Sidecar{Istio: sidecar},
		Host:     registration.Host{Locality: state.GetLocality()},
		Settings: &registration.Settings{ConnectedOver: reach(state.GetConnectedOver())},
	}
	for _, address := range state.GetAddresses() {
		report.Host.Addresses = append(report.Host.Addresses, registration.Address{IP: address.GetIp(), Type: reach(address.GetType())})
	}
	if cloud := enrollment.Spec.Cloud; cloud != nil {
		report.Host.Locality = cmp.Or(cloud.Locality, report.Host.Locality)
		// The cloud may know of a public address that the host cannot see.
		for _, known := range cloud.Addresses {
			if !slices.ContainsFunc(report.Host.Addresses, func(a registration.Address) bool { return a.Type == known.Type }) {
				report.Host.Addresses = append(report.Host.Addresses, known)
			}
		}
	}
	if len(labels) > 0 {
		report.Workload = &registration.Workload{Labels: labels}
	}
	return registration.Spec{Identity: enrollment.Spec.Identity, Registration: report}
}

func reach(addressType onboardingv1.Address_Type) registration.Reach {
	if addressType == onboardingv1.Address_TYPE_INTERNET {
		return registration.ReachInternet
	}
	return registration.ReachVPC
}

// setCondition keeps a condition's time unless its status or reason changes.
func setCondition(record *registration.WorkloadAutoRegistration, conditionType string, value bool, reason, message string, now time.Time) {
	next := registration.Condition{
		Type: conditionType, Status: conditionStatus(value), Reason: reason, Message: message,
		LastTransitionTime: metav1.NewTime(now.Truncate(time.Second)), ObservedGeneration: record.Generation,
	}
	conditions := record.Status.Conditions
	i := slices.IndexFunc(conditions, func(c registration.Condition) bool { return c.Type == conditionType })
	if i < 0 {
		record.Status.Conditions = append(record.Status.Conditions, next)
		return
	}
	if conditions[i].Status == next.Status && conditions[i].Reason == next.Reason {
		next.LastTransitionTime = conditions[i].LastTransitionTime
	}
	conditions[i] = next
}

func conditionStatus(value bool) metav1.ConditionStatus {
	if value {
		return metav1.ConditionTrue
	}
	return metav1.ConditionFalse
}

func setHealth(record *registration.WorkloadAutoRegistration, health *onboardingv1.Health, now time.Time) {
	setCondition(record, registration.ConditionHealthy, health.GetHealthy(), health.GetReason(), health.GetMessage(), now)
}

func healthOf(status *registration.Status) *onboardingv1.Health {
	condition := status.Condition(registration.ConditionHealthy)
	return &onboardingv1.Health{Healthy: condition.Status == metav1.ConditionTrue,
		Reason: cmp.Or(condition.Reason, onboardingv1.HealthStarting), Message: condition.Message}
}

// own gives a record of a group its one controller, and replaces the labels that the plane gave it before. What other tools have added stays.
func own(record *metav1.ObjectMeta, controller *metav1.OwnerReference, group string, oldLabels, labels map[string]string) {
	if current := metav1.GetControllerOfNoCopy(record); current == nil || current.UID != controller.UID {
		others := slices.DeleteFunc(record.OwnerReferences, func(each metav1.OwnerReference) bool {
			return each.Controller != nil && *each.Controller || each.UID == controller.UID
		})
		record.OwnerReferences = slices.Insert(others, 0, *controller)
	}
	for key := range oldLabels {
		delete(record.Labels, key)
	}
	metav1.SetMetaDataLabel(record, kube.GroupLabel, naming.LabelValue(group))
	maps.Copy(record.Labels, labels)
	// istiod ignores an object with this label unless the value is exactly its revision, which a tag never is.
	delete(record.Labels, "istio.io/rev")
}

// copiedLabelsAnnotation lists the labels that a registration has from its workload.
const copiedLabelsAnnotation = "onboarding.mesh.internal/workload-labels"

// copyLabels gives a registration its workload's labels, so that selectors find it, and reports whether that changed any. Other tools' labels stay.
func copyLabels(record *registration.WorkloadAutoRegistration, group *networkingv1.WorkloadGroup) (changed bool) {
	before := maps.Clone(record.Labels)
	labels := kube.ValidLabels(boot.LabelsOf(group, record.Spec.Registration.ClaimedLabels(), record.Status.Enrollment.ClusterLabels))
	for key := range strings.SplitSeq(record.Annotations[copiedLabelsAnnotation], ",") {
		delete(record.Labels, key)
	}
	for key, value := range labels {
		metav1.SetMetaDataLabel(&record.ObjectMeta, key, value)
	}
	metav1.SetMetaDataAnnotation(&record.ObjectMeta, copiedLabelsAnnotation, strings.Join(slices.Sorted(maps.Keys(labels)), ","))
	return !maps.Equal(before, record.Labels)
}

// writeRegistration wants the writes that make the registration equal to a record.
func (d *decider) writeRegistration(record *registration.WorkloadAutoRegistration) {
	switch current := d.Registration; {
	case current == nil:
		d.want(&Write{Kind: CreateRegistration, Object: record})
		return
	case !equality.Semantic.DeepEqual(&current.Spec, &record.Spec) || !sameMeta(&current.ObjectMeta, &record.ObjectMeta):
		d.want(&Write{Kind: UpdateRegistration, Object: record})
	}
	d.want(d.statusWrite(record))
}

func (d *decider) statusWrite(record *registration.WorkloadAutoRegistration) *Write {
	if d.decided() {
		return nil
	}
	before, after := d.status(), &record.Status
	after.ObservedGeneration = record.Generation
	for i := range after.Conditions {
		after.Conditions[i].ObservedGeneration = record.Generation
	}
	if equality.Semantic.DeepEqual(before, after) {
		return nil
	}
	was, is := healthOf(before), healthOf(after)
	write := &Write{
		Kind: UpdateRegistrationStatus, Object: record,
		Events: slices.Concat(healthEvents(was, is), rejectionEvents(before, after), silenceEvents(before, after)),
		// The budget and the timers go by the registration, so it must not lag behind a withdrawal or the end of a link.
		urgent: was.GetHealthy() && !is.GetHealthy() || after.ActiveAgentConnection == nil, recovers: hadFault(was) && is.GetHealthy(),
	}
	if isLost(after) && !isLost(before) {
		write.Audit = Audit{"withdraw", "withdrew a silent host"}
	}
	return write
}

// healthEvents tells of a fault, and of a recovery. An ordinary start or stop makes no event.
func healthEvents(was, is *onboardingv1.Health) []kube.Event {
	switch {
	case is.GetReason() == was.GetReason():
	case is.GetReason() == onboardingv1.HealthHostLost:
		return []kube.Event{{Reason: onboardingv1.HealthHostLost, Action: "Withdraw", Message: is.GetMessage()}}
	case is.Faulty():
		// A cordon is somebody's choice, and each restart of an application's unit makes one.
		return []kube.Event{{Reason: is.GetReason(), Action: "Withdraw", Message: is.GetMessage(), Normal: is.GetReason() == onboardingv1.HealthCordoned}}
	case was.Faulty() && is.GetHealthy():
		// Recovered means that a host that had a fault is serving again.
		return []kube.Event{{Reason: "Recovered", Action: "Serve", Message: "the host is serving again", Normal: true}}
	}
	return nil
}
