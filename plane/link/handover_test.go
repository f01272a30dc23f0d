package link

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/hosts"
	"mesh.internal/onboarding/plane/replica"
)

// quietHost reads all that it is sent, and says nothing.
type quietHost struct{ linkStream }

func (quietHost) Send(*onboardingv1.LinkResponse) error { return nil }

func (quietHost) Context() context.Context { return context.Background() }

func TestStoppingReplicaEndsItsLinksGradually(t *testing.T) {
	// A sample of the links stands for all.
	const sample = 200
	for links, want := range map[int]time.Duration{999: 2 * time.Second, 10000: 15 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			s := NewServer(Options{Timing: hosts.Timing{LostAfter: 6 * time.Minute}, TrustBundle: func() []byte { return nil }, Replica: replica.New(nil, "", "plane", 0, nil)})
			start, ended := time.Now(), make([]time.Duration, sample)
			var all sync.WaitGroup
			for i := range ended {
				all.Go(func() {
					held := &heldLink{Server: s, stream: quietHost{}, session: new(hosts.Session), inspections: new(inspections)}
					ending, err := held.run(inbox[*onboardingv1.LinkRequest]{takers: make(chan func(*onboardingv1.LinkRequest) bool, 1)})
					if onboardingv1.RefusalOf(err).GetReason() != onboardingv1.Refusal_REASON_UNAVAILABLE || ending != (hosts.Ending{}) {
						t.Errorf("a link ended with %v and %+v, which would count against its host", err, ending)
					}
					ended[i] = time.Since(start)
				})
			}
			s.beginHandOver(links)
			all.Wait()
			slices.Sort(ended)
			// By chance alone this fails less than once in a billion runs.
			if middle, last := ended[sample/2], ended[sample-1]; middle < want/4 || middle > want*3/4 || last < want*3/4 || last > want {
				t.Errorf("half of %d links had ended after %s and all after %s; want them spread over %s", links, middle, last, want)
			}
		})
	}
}
