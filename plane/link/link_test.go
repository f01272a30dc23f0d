package link

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/hosts"
	"mesh.internal/onboarding/plane/replica"
)

// willingLeases keeps a replica in touch, and never elects it.
type willingLeases struct {
	coordinationclient.LeaseInterface
}

func (l willingLeases) Leases(string) coordinationclient.LeaseInterface { return l }

func (willingLeases) List(context.Context, metav1.ListOptions) (*coordinationv1.LeaseList, error) {
	return new(coordinationv1.LeaseList), nil
}

func (willingLeases) Create(_ context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return lease, nil
}

func (willingLeases) Get(context.Context, string, metav1.GetOptions) (*coordinationv1.Lease, error) {
	return nil, errors.ErrUnsupported
}

func (willingLeases) Delete(context.Context, string, metav1.DeleteOptions) error { return nil }

// beatingHost sends a number of heartbeats, and reads a number of answers.
type beatingHost struct {
	linkStream
	ended        <-chan struct{}
	every        time.Duration
	beats, reads int32
	read         atomic.Int32
}

func (*beatingHost) Context() context.Context { return context.Background() }

func (h *beatingHost) Recv() (*onboardingv1.LinkRequest, error) {
	if h.beats == 0 {
		<-h.ended
		return nil, context.Canceled
	}
	h.beats--
	time.Sleep(h.every)
	return &onboardingv1.LinkRequest{Message: &onboardingv1.LinkRequest_Heartbeat{Heartbeat: new(onboardingv1.Heartbeat)}}, nil
}

func (h *beatingHost) Send(message *onboardingv1.LinkResponse) error {
	if message.GetHeartbeat() == nil {
		return nil
	}
	if h.read.Load() == h.reads {
		h.beats = 0
		<-h.ended
		return context.Canceled
	}
	h.read.Add(1)
	return nil
}

func TestHeartbeatsKeepALink(t *testing.T) {
	timing := hosts.Timing{LostAfter: 30 * time.Second}
	for name, c := range map[string]struct {
		every        time.Duration
		beats, reads int32
		lastHeard    time.Duration
		silent       bool
	}{
		"until they stop":              {every: 5 * time.Second, beats: 20, reads: 20, lastHeard: 100 * time.Second, silent: true},
		"until the host stops reading": {every: 5 * time.Second, beats: 20, reads: 10, lastHeard: 55 * time.Second},
		"and a flood is slowed down":   {beats: messageBurst + 20*messageRate, reads: 1000, lastHeard: 20 * time.Second, silent: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			self := replica.New(willingLeases{}, "", "plane", timing.Lease(), slog.New(slog.DiscardHandler))
			go func() { _ = self.Start(t.Context()) }()
			synctest.Wait()
			s := NewServer(Options{Timing: timing, TrustBundle: func() []byte { return nil }, Replica: self})
			host := &beatingHost{ended: t.Context().Done(), every: c.every, beats: c.beats, reads: c.reads}
			held := &heldLink{Server: s, stream: host, session: new(hosts.Session), inspections: new(inspections)}
			start := time.Now()
			ending, _ := held.run(newInbox(t.Context(), host.Recv))
			heard, ended := ending.LastHeard.Sub(start).Round(time.Second), time.Since(start).Round(time.Second)
			if ending.Silent != c.silent || heard != c.lastHeard || ended != heard+timing.LinkSilence() || host.read.Load() != min(c.beats, c.reads) {
				t.Errorf("%s: the link ended after %s, silent=%t, last heard after %s, with %d answers", name, ended, ending.Silent, heard, host.read.Load())
			}
		})
	}
}
