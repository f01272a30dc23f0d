package fleet

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/registration"
)

// JoinRefused means that the plane did not admit a host to the group.
const JoinRefused = "JoinRefused"

// Description is a host in full. Its JSON is that of `describe --json`.
type Description struct {
	Host
	// Enrollment is empty for a caller who may not read the plane's namespace.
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
func (f Fleet) Describe(ctx context.Context, host Host) (Description, error) {
	d := Description{Host: host, Enrollment: host.enrollment.Name, Proof: host.enrollment.Spec.Identity,
		Conditions: []registration.Condition{}, Events: []Event{}}
	if host.record != nil {
		d.Conditions = append(d.Conditions, host.record.Status.Conditions...)
	}
	events, err := f.events(ctx, host.Namespace, client.MatchingFields{"involvedObject.name": host.Name})
	for _, event := range events {
		d.Events = append(d.Events, event.Event)
	}
	return d, err
}

// GroupEvent is something that happened to a group.
type GroupEvent struct {
	Event
	Group string `json:"group"`
}

// GroupEvents returns those of a namespace, or with "" all that the caller may see, oldest first.
func (f Fleet) GroupEvents(ctx context.Context, namespace string) ([]GroupEvent, error) {
	return f.events(ctx, namespace, client.MatchingFields{"involvedObject.kind": "WorkloadGroup"})
}

func (f Fleet) events(ctx context.Context, namespace string, about client.MatchingFields) (events []GroupEvent, err error) {
	err = f.inVisible(ctx, namespace, func(namespace string) error {
		var list corev1.EventList
		if err := f.Cluster.List(ctx, &list, client.InNamespace(namespace), about); err != nil {
			return fmt.Errorf("cannot list the events: %w", err)
		}
		for _, event := range list.Items {
			at := event.EventTime
			if event.Series != nil {
				at = event.Series.LastObservedTime
			}
			subject := types.NamespacedName{Namespace: event.Namespace, Name: event.InvolvedObject.Name}
			events = append(events, GroupEvent{Event{Time: at.UTC(), Reason: event.Reason, Message: event.Message}, subject.String()})
		}
		return nil
	})
	slices.SortStableFunc(events, func(a, b GroupEvent) int { return a.Time.Compare(b.Time) })
	return events, err
}
