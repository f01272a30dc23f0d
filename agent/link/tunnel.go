package link

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
)

const (
	tunnelBuffer = 8 << 10
	// tunnelWait is a little less than the 20 s for which gRPC waits for a connection.
	tunnelWait       = 18 * time.Second
	maxTunnelBackoff = 8 * time.Second
)

// Tunnel relays a connection to the istiod of a revision until either side
// ends it. It calls opened once istiod has answered.
func (c *Client) Tunnel(ctx context.Context, to Destination, conn net.Conn, opened func()) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	stalled := time.AfterFunc(stallTimeout, func() { end(errStalled) })
	defer stalled.Stop()

	stream, err := c.awaitTunnel(ctx, to)
	if err == nil {
		stalled.Reset(stallTimeout)
		go func() {
			if forward(conn, stream) {
				end(io.EOF)
			}
		}()
	}
	for err == nil {
		var message *onboardingv1.TunnelResponse
		if message, err = stream.Recv(); err != nil {
			break
		}
		if stalled.Stop() {
			opened()
		}
		if _, err := conn.Write(message.GetData()); err != nil {
			return nil //nolint:nilerr // The sidecar has hung up.
		}
	}
	if cause := context.Cause(ctx); cause != nil && (stream != nil || !errors.Is(cause, errStalled)) {
		err = cause
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return c.route.failure(err)
}

// awaitTunnel keeps a sidecar's connection waiting while the plane cannot be reached. Each refused
// connection would lengthen the sidecar's own backoff, which grows to two minutes for proxyless gRPC.
func (c *Client) awaitTunnel(ctx context.Context, to Destination) (onboardingv1.OnboardingService_TunnelClient, error) {
	giveUp := time.Now().Add(tunnelWait)
	for failures := 0; ; failures++ {
		stream, err := c.openTunnel(ctx, to)
		if err == nil {
			return stream, nil
		}
		failure := c.route.failure(err)
		pause := backoff.Delay(failures, firstBackoff, maxTunnelBackoff)/2 + rand.N(firstBackoff) //nolint:gosec // Jitter.
		if failure.Reason != Unreachable || time.Until(giveUp) < pause || !backoff.Sleep(ctx, pause) {
			return nil, failure
		}
	}
}

func (c *Client) openTunnel(ctx context.Context, to Destination) (onboardingv1.OnboardingService_TunnelClient, error) {
	service, _, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := service.Tunnel(ctx)
	if err != nil {
		return nil, err
	}
	_ = stream.Send(&onboardingv1.TunnelRequest{Message: &onboardingv1.TunnelRequest_Hello{Hello: c.hello()}})
	challenge, err := stream.Recv()
	if err != nil {
		return nil, err
	}
	proof, _ := c.answer(challenge.GetChallenge())
	_ = stream.Send(&onboardingv1.TunnelRequest{Message: &onboardingv1.TunnelRequest_Proof{Proof: proof}})
	_ = stream.Send(to.request())
	return stream, nil
}

// Destination is the istiod of a revision, or with CA the certificate authority that it names.
type Destination struct {
	Revision string
	CA       bool
}

func (d Destination) request() *onboardingv1.TunnelRequest {
	if d.CA {
		return &onboardingv1.TunnelRequest{Message: &onboardingv1.TunnelRequest_CaOfRevision{CaOfRevision: d.Revision}}
	}
	return &onboardingv1.TunnelRequest{Message: &onboardingv1.TunnelRequest_Revision{Revision: d.Revision}}
}

// forward sends what the sidecar says, and reports whether it was the sidecar that ended.
func forward(sidecar net.Conn, stream onboardingv1.OnboardingService_TunnelClient) bool {
	buffer := make([]byte, tunnelBuffer)
	for {
		n, err := sidecar.Read(buffer)
		if n > 0 && stream.Send(&onboardingv1.TunnelRequest{Message: &onboardingv1.TunnelRequest_Data{Data: bytes.Clone(buffer[:n])}}) != nil {
			return false
		}
		if err != nil {
			return true
		}
	}
}
