package identity

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	azureEvents = "scheduledevents?api-version=2020-07-01"
	// azureEventsTimeout allows for the first call, which turns the feed on.
	azureEventsTimeout = 150 * time.Second
	// azureRebootLead is how long before a reboot or a move the host drains.
	// They are announced up to 15 minutes ahead, and may be called off.
	azureRebootLead = 2 * time.Minute
)

type azureEvent struct {
	EventID, EventType, EventStatus, EventSource, NotBefore string
	Resources                                               []string
}

func (a *azureMetadata) events(ctx context.Context) (events []azureEvent, ownName string, err error) {
	if a.name.Load() == nil {
		if _, err := a.instance(ctx); err != nil {
			return nil, "", err
		}
	}
	feed, err := azureGet[struct{ Events []azureEvent }](ctx, a, azureEvents, azureEventsTimeout)
	return feed.Events, *a.name.Load(), err
}

func (a *azureMetadata) notice(ctx context.Context, draining bool) (string, error) {
	events, name, err := a.events(ctx)
	for _, event := range events {
		if event.stops(name, time.Now(), draining) || a.approves && event.approvable(name) {
			return fmt.Sprintf("Azure has scheduled a %s event for this VM", event.EventType), nil
		}
	}
	return "", err
}

// approvable reports whether a user is waiting for the event. An approval counts for every VM that an event names, so this must be the only one.
func (e azureEvent) approvable(name string) bool {
	return e.EventSource == "User" && e.EventStatus == "Scheduled" && (e.EventType == "Reboot" || e.EventType == "Redeploy") &&
		len(e.Resources) == 1 && strings.EqualFold(e.Resources[0], name)
}

func (a *azureMetadata) approve(ctx context.Context) error {
	type start struct {
		EventID string `json:"EventId"`
	}
	var approval struct{ StartRequests []start }
	events, name, err := a.events(ctx)
	for _, event := range events {
		if event.approvable(name) {
			approval.StartRequests = append(approval.StartRequests, start{event.EventID})
		}
	}
	if err != nil || len(approval.StartRequests) == 0 {
		return err
	}
	body, err := json.Marshal(approval)
	if err == nil {
		_, _, err = a.fetch(ctx, azureEvents, body, metadataTimeout)
	}
	if err != nil {
		return fmt.Errorf("cannot approve the scheduled event: %w", err)
	}
	return nil
}

// stops reports whether the named VM should be out of service for the event.
func (e azureEvent) stops(name string, now time.Time, draining bool) bool {
	// Every VM of an availability set sees the events of all the others.
	if !slices.ContainsFunc(e.Resources, func(resource string) bool { return strings.EqualFold(resource, name) }) {
		return false
	}
	switch e.EventType {
	case "Preempt", "Terminate":
		return true
	case "Reboot", "Redeploy":
		// The event is still listed as started when the VM comes back up.
		if e.EventStatus == "Started" {
			return draining
		}
		start, err := time.Parse(time.RFC1123, e.NotBefore)
		return err != nil || start.Sub(now) <= azureRebootLead
	}
	return false
}

func (a *azureMetadata) idle(context.Context) {}
