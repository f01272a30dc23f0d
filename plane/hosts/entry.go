package hosts

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	istiometa "istio.io/api/meta/v1alpha1"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
)

const (
	// With this annotation istiod routes to an entry only while its Healthy condition is true.
	healthChecksAnnotation = "proxy.istio.io/health-checks-enabled"
	// copiedAnnotation lists the annotations that an entry has from its group.
	copiedAnnotation = "onboarding.mesh.internal/group-annotations"
	entryHealthy     = "Healthy"
)

// annotate gives an entry its annotations. It removes those that the group no longer has, and leaves other tools' alone.
func annotate(entry *metav1.ObjectMeta, groups map[string]string) {
	for name := range strings.SplitSeq(entry.Annotations[copiedAnnotation], ",") {
		delete(entry.Annotations, name)
	}
	delete(entry.Annotations, copiedAnnotation)
	for name, value := range groups {
		metav1.SetMetaDataAnnotation(entry, name, value)
	}
	if len(groups) > 0 {
		entry.Annotations[copiedAnnotation] = strings.Join(slices.Sorted(maps.Keys(groups)), ",")
	}
	metav1.SetMetaDataAnnotation(entry, healthChecksAnnotation, "true")
}

// withheld reports whether a host has no entry because it is withdrawn from ambient callers.
func withheld(status *registration.Status) bool {
	return status.Entry.OnlyWhileHealthy && !healthOf(status).GetHealthy()
}

// ownsEntry reports whether there is an entry, and the plane made it.
func (v *View) ownsEntry() bool {
	if v.Entry == nil {
		return false
	}
	owner := metav1.GetControllerOfNoCopy(v.Entry)
	return v.Entry.Labels[kube.GroupLabel] != "" || owner != nil && owner.Kind == registrationKind().Kind
}

func healthCondition(entry *networkingv1.WorkloadEntry) *istiometa.IstioCondition {
	for _, condition := range entry.Status.GetConditions() {
		if condition.GetType() == entryHealthy {
			return condition
		}
	}
	return nil
}

func (v *View) entryIsHealthy() bool {
	return v.ownsEntry() && healthCondition(v.Entry).GetStatus() == string(metav1.ConditionTrue)
}

// getsTraffic reports whether some caller is told to use the entry. Ambient ones ignore its condition.
func (v *View) getsTraffic() bool {
	return v.entryIsHealthy() || v.ownsEntry() && v.status().Entry.OnlyWhileHealthy && v.Entry.DeletionTimestamp == nil
}

// takeOut returns the write that ends an unhealthy host's traffic. It goes first and alone, so that no other write can hold it up.
func (d *decider) takeOut(health *onboardingv1.Health, terms registration.EntryStatus, needs Objects) *Write {
	if health.GetHealthy() || !d.ownsEntry() {
		return nil
	}
	if d.Link != nil && !d.holdsRegistration() {
		needs |= Registration
	}
	if terms.OnlyWhileHealthy && d.Entry.DeletionTimestamp == nil {
		d.want(&Write{Kind: DeleteEntry, Object: d.Entry.DeepCopy(), needs: needs, urgent: true})
	}
	return d.withdrawal(health, needs)
}

func (d *decider) withdrawal(health *onboardingv1.Health, needs Objects) *Write {
	if !d.entryIsHealthy() {
		return nil
	}
	return &Write{Kind: WithdrawEntry, Object: withHealth(d.Entry, health, d.Now), needs: needs, urgent: true}
}

func withHealth(entry *networkingv1.WorkloadEntry, health *onboardingv1.Health, now time.Time) *networkingv1.WorkloadEntry {
	entry = entry.DeepCopy()
	others := slices.DeleteFunc(entry.Status.Conditions, func(c *istiometa.IstioCondition) bool { return c.GetType() == entryHealthy })
	entry.Status.Conditions = slices.Insert(others, 0, &istiometa.IstioCondition{
		Type: entryHealthy, Status: string(conditionStatus(health.GetHealthy())), Reason: health.GetReason(),
		Message: health.GetMessage(), LastTransitionTime: timestamppb.New(now),
	})
	return entry
}

// syncEntry returns the next write that makes the entry agree with a registration. Only a host that is heard can undo a withdrawal.
func (d *decider) syncEntry(record *registration.WorkloadAutoRegistration, heard bool) *Write {
	if d.Entry != nil && !d.ownsEntry() {
		return nil
	}
	spec, health := boot.Entry(d.Group, record), healthOf(&record.Status)
	if spec.GetAddress() == "" || withheld(&record.Status) {
		if d.Entry == nil || d.Entry.DeletionTimestamp != nil {
			return nil
		}
		return &Write{Kind: DeleteEntry, Object: d.Entry.DeepCopy(), needs: Registration}
	}
	current, kind := d.Entry, UpdateEntry
	if current == nil {
		current, kind = &networkingv1.WorkloadEntry{ObjectMeta: metav1.ObjectMeta{Namespace: record.Namespace, Name: record.Name}}, CreateEntry
	}
	// Only place checks that the address is free on a new network, and it needs the link and the template.
	if d.Entry != nil && (!heard || d.Settings.Template == nil) {
		spec.Network = current.Spec.GetNetwork()
	}
	meta := current.ObjectMeta.DeepCopy()
	own(meta, metav1.NewControllerRef(record, registrationKind()), d.Group.Name, current.Spec.GetLabels(), spec.GetLabels())
	annotate(meta, boot.EntryAnnotations(d.Group, record))
	if !proto.Equal(&current.Spec, spec) || !sameMeta(&current.ObjectMeta, meta) {
		wanted := &networkingv1.WorkloadEntry{ObjectMeta: *meta}
		proto.Merge(&wanted.Spec, spec)
		write := &Write{Kind: kind, Object: wanted, needs: Registration}
		// A refused edit keeps no host out whose entry still leads to it.
		if _, refused := d.Memory.refused[UpdateEntry]; !refused || !sameEndpoint(current, record) || !health.GetHealthy() || d.entryIsHealthy() {
			return write
		}
	}
	old := healthCondition(current)
	switch {
	// No condition already means no traffic, which spares a join one write.
	case old == nil && !health.GetHealthy():
	case old != nil && health.GetHealthy() && !heard:
	case old.GetStatus() != string(conditionStatus(health.GetHealthy())) || old.GetReason() != health.GetReason():
		return &Write{Kind: UpdateEntryStatus, Object: withHealth(current, health, d.Now), needs: Registration}
	}
	return nil
}

func sameMeta(a, b *metav1.ObjectMeta) bool {
	return maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations) && reflect.DeepEqual(a.OwnerReferences, b.OwnerReferences)
}

// sameEndpoint reports whether an entry has the address and the identity that a registration calls for.
func sameEndpoint(entry *networkingv1.WorkloadEntry, record *registration.WorkloadAutoRegistration) bool {
	status := &record.Status
	return entry.Spec.GetAddress() == cmp.Or(status.Entry.DNSName, status.Address) && entry.Spec.GetServiceAccount() == status.Sidecar.ServiceAccount
}

// entryFits reports whether a request by way of the entry, as it is, would reach the host.
func (d *decider) entryFits(record *registration.WorkloadAutoRegistration) bool {
	return d.entryIsHealthy() && sameEndpoint(d.Entry, record)
}

// entryRefusal returns why the API server last refused a withdrawal that is still due, or an entry's next write.
func (d *decider) entryRefusal(next *Write) string {
	if d.refusal != "" || next == nil {
		return d.refusal
	}
	return d.Memory.refused[next.Kind].message
}
