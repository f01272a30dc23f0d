package dashboard

import (
	"context"
	"errors"
	"sync"
	"time"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/fleet"
)

const (
	// Hosts come from watches. Events do not, and are costly for the API server to select.
	hostsFresh, eventsFresh = 500 * time.Millisecond, 3 * time.Second
	readTimeout             = time.Minute
)

// snapshot is the fleet at one moment. Nothing changes it.
type snapshot struct {
	hosts    []fleet.Host
	groups   []string
	rollouts []onboarding.Rollout
	events   []fleet.GroupEvent
	// gaps says what else than the hosts could not be read.
	gaps error
}

// snapshots lets all of a dashboard's calls share the reading of the cluster.
type snapshots struct {
	mu               sync.Mutex
	last             snapshot
	read, eventsRead time.Time
	eventsErr        error
}

func (s *Server) snapshot(ctx context.Context) (snapshot, error) {
	shared := &s.snapshots
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if time.Since(shared.read) < hostsFresh {
		return shared.last, nil
	}
	// Other calls use the outcome too, so this one's end must not spoil it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
	defer cancel()
	next := snapshot{events: shared.last.events}
	var err, groupsErr, rolloutsErr error
	if next.hosts, err = s.fleet.Hosts(ctx, fleet.Filter{Namespace: s.namespace}); err != nil {
		return next, err
	}
	next.groups, groupsErr = s.fleet.Groups(ctx, s.namespace)
	next.rollouts, rolloutsErr = s.fleet.Rollouts(ctx, s.namespace)
	if time.Since(shared.eventsRead) > eventsFresh {
		next.events, shared.eventsErr = s.fleet.GroupEvents(ctx, s.namespace)
		shared.eventsRead = time.Now()
	}
	next.gaps = errors.Join(groupsErr, rolloutsErr, shared.eventsErr)
	shared.last, shared.read = next, time.Now()
	return next, nil
}
