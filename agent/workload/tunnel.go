package workload

import (
	"context"
	"fmt"
	"net"

	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/sidecar/tunnel"
)

const tunnelTask = "tunnel"

type tunnelState struct {
	// tried is set once the tunnel's port is open, or known not to be.
	tried bool
	err   error
}

func (w *Workload) keepTunnel(active *state.Deployment) {
	link, revision := w.host.Link, active.Sidecar().GetRevision()
	if active.Sidecar().GetIstiodAddress() != "" || link.Tunnel == nil {
		w.closeTunnel()
		w.tunnel.tried = link.Tunnel != nil
		return
	}
	address := tunnel.Address(active.Local.StatusPort)
	w.tasks.Keep(tunnelTask, fmt.Sprintf("%s %s %d", address, revision, link.TunnelID), func(ctx context.Context, post task.Post) {
		carry := func(ctx context.Context, conn net.Conn, opened func()) error {
			return link.Tunnel(ctx, revision, conn, opened)
		}
		tunnel.Serve(ctx, address, carry, func(err error) { post(func() { w.tunnel = tunnelState{tried: true, err: err} }) })
	})
}

func (w *Workload) closeTunnel() {
	w.tasks.End(tunnelTask)
	w.tunnel = tunnelState{}
}
