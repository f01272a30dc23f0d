package link

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"testing/synctest"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

type recordedTunnel struct {
	tunnelStream
	pieces [][]byte
}

func (*recordedTunnel) Context() context.Context { return context.Background() }

func (r *recordedTunnel) Send(message *onboardingv1.TunnelResponse) error {
	r.pieces = append(r.pieces, message.GetData())
	return nil
}

func TestRelayKeepsALargeBufferOnlyDuringAPush(t *testing.T) {
	push := make([]byte, idleBuffer+2*pushBuffer+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(push)
	istiod, plane := net.Pipe()
	go func() {
		defer istiod.Close()
		for range 2 {
			_, _ = istiod.Write(push)
		}
	}()
	stream := new(recordedTunnel)
	relay(plane, stream)
	var sizes []int
	for _, piece := range stream.pieces {
		sizes = append(sizes, len(piece))
	}
	if want := slices.Repeat([]int{idleBuffer, pushBuffer, pushBuffer, 1}, 2); !slices.Equal(sizes, want) || !bytes.Equal(slices.Concat(stream.pieces...), slices.Repeat(push, 2)) {
		t.Errorf("the pieces have sizes %v, want the same bytes in %v", sizes, want)
	}
}

// A sidecar's first bytes arrive while the plane is still dialling istiod.
func TestInboxGivesItsTakerTheMessageThatWasWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent byte
		in := newInbox(t.Context(), func() (*onboardingv1.TunnelRequest, error) {
			sent++
			if sent > 4 {
				return nil, net.ErrClosed
			}
			return &onboardingv1.TunnelRequest{Message: &onboardingv1.TunnelRequest_Data{Data: []byte{sent}}}, nil
		})
		got := in.next(helloTimeout, nil).GetData()
		synctest.Wait()
		in.intercept(func(message *onboardingv1.TunnelRequest) bool {
			got = append(got, message.GetData()...)
			return true
		})
		<-in.reading.Done()
		if !bytes.Equal(got, []byte{1, 2, 3, 4}) {
			t.Errorf("got %v", got)
		}
	})
}
