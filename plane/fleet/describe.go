package fleet

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enrol"
	"mesh.internal/onboarding/plane/kube"
)

// Description is a host in full. Its JSON is that of `describe --json`.
type Description struct {
	Host
	Enrollment string                   `json:"enrollment"`
	Proof      registration.Identity    `json:"attested"`
	Conditions []registration.Condition `json:"conditions"`
	Events     []Event                  `json:"events"`
}

// Event is something that happened to a host.
type Event struct {
	Time    time.Time `json:"time"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
}

// Describe returns a host with its events, oldest first.
func (f Fleet) Describe(ctx context.Context, host string) (Description, error) {
	enrollment, err := f.find(ctx, host)
	if err != nil {
		return Description{}, err
	}
	name, record := enrol.HostKey(enrollment), new(registration.WorkloadAutoRegistration)
	d := Description{Enrollment: enrollment.Name, Proof: enrollment.Spec.Identity, Conditions: []registration.Condition{}, Events: []Event{}}
	if found, err := kube.Find(ctx, f.Cluster, name, record); err != nil {
		return d, fmt.Errorf("cannot read registration %s: %w", name, err)
	} else if found {
		d.Conditions = append(d.Conditions, record.Status.Conditions...)
	} else {
		record = nil
	}
	d.Host = newHost(enrollment, record)

	var events corev1.EventList
	if err := f.Cluster.List(ctx, &events, client.InNamespace(name.Namespace), client.MatchingFields{"involvedObject.name": name.Name}); err != nil {
		return d, fmt.Errorf("cannot list the events of %s: %w", name, err)
	}
	for _, event := range events.Items {
		d.Events = append(d.Events, Event{Time: event.EventTime.UTC(), Reason: event.Reason, Message: event.Message})
	}
	slices.SortFunc(d.Events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	return d, nil
}
