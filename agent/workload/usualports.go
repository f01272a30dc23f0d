package workload

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/sidecar/sockets"
)

const statusPortTask, adminPortTask = "status port", "admin port"

// keepUsualPorts leads the status and admin ports that users know to a sidecar that has others, once no sidecar holds them.
func (w *Workload) keepUsualPorts() {
	active := w.boot.Active
	held := slices.ContainsFunc(w.boot.Running(), func(d *state.Deployment) bool { return d.Slot() == 0 })
	if active == nil || held || w.options.Blocked || w.machine.Phase != lifecycle.Running && w.machine.Phase != lifecycle.Withdrawing {
		// The next sidecar must find them free.
		w.tasks.Await(statusPortTask)
		w.tasks.Await(adminPortTask)
		w.swap.statusPortErr, w.swap.adminPortErr = nil, nil
		return
	}
	// Envoy binds its admin port in the family of the host's address.
	localhost := "127.0.0.1"
	if w.path().Address.Is6() {
		localhost = "::1"
	}
	w.forward(statusPortTask, "", active.Local.StatusPort, active.Place.StatusPort, &w.swap.statusPortErr)
	w.forward(adminPortTask, localhost, active.Local.AdminPort, active.Place.AdminPort, &w.swap.adminPortErr)
}

func (w *Workload) forward(name, host string, from, to uint16, problem *error) {
	address, port := net.JoinHostPort(host, strconv.Itoa(int(from))), &sockets.Port{Number: to, UID: w.options.Account.UID, Network: w.network}
	w.tasks.Keep(name, fmt.Sprint(address, to, w.host.Network.ID), func(ctx context.Context, post task.Post) {
		report := func(err error) { post(func() { *problem = err }) }
		began := time.Now()
		task.Retry(ctx, 5*time.Second, func() error {
			err := port.Forward(ctx, address, func() { report(nil) })
			// A sidecar that has just been killed holds its ports a moment longer.
			if err != nil && time.Since(began) > 2*time.Second {
				report(fmt.Errorf("the sidecar's %s is %d, and %d does not lead to it: %w; stop what holds that port", name, to, from, err))
			}
			return err
		})
	})
}
