package workload

import (
	"context"
	"fmt"
	"net"

	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/sidecar/tunnel"
)

const tunnelTask, caTunnelTask = "tunnel", "ca-tunnel"

type tunnelState struct {
	// tried is set once the tunnel's port is open, or known not to be.
	tried bool
	err   error
}

// keepTunnels carries the sidecar's connections to istiod, and to a CA that is not istiod.
func (w *Workload) keepTunnels(s *slot, sidecar *state.Deployment) {
	revision, port := sidecar.Sidecar().GetRevision(), sidecar.Placed().StatusPort
	w.keepTunnel(s.Tasks, tunnelTask, &s.tunnel, sidecar.Sidecar().GetIstiodAddress() == "", link.Destination{Revision: revision}, tunnel.Address(port))
	w.keepTunnel(s.Tasks, caTunnelTask, &s.caTunnel, sidecar.Injection().GetTunneledCa() != "",
		link.Destination{Revision: revision, CA: true}, tunnel.CAAddress(port))
}

func (s *slot) tunnelsTried() bool { return s.tunnel.tried && s.caTunnel.tried }

func (w *Workload) keepTunnel(tasks *task.Set, name string, known *tunnelState, wanted bool, to link.Destination, address string) {
	open, serve := w.host.Link.Tunnel, tunnel.Serve
	if !wanted || open == nil {
		tasks.End(name)
		*known = tunnelState{tried: open != nil}
		return
	}
	if to.CA {
		serve = tunnel.ServeCA
	}
	tasks.Keep(name, fmt.Sprint(address, to, w.host.Link.TunnelID, w.host.Network.ID), func(ctx context.Context, post task.Post) {
		carry := func(ctx context.Context, conn net.Conn, opened func()) error { return open(ctx, to, conn, opened) }
		serve(ctx, w.network, address, carry, func(err error) { post(func() { *known = tunnelState{tried: true, err: err} }) })
	})
}

func (s *slot) closeTunnels() {
	s.Tasks.End(tunnelTask, caTunnelTask)
	s.tunnel, s.caTunnel = tunnelState{}, tunnelState{}
}
