// Package doctor finds the first broken step between a host and the mesh. It
// changes nothing, and works without a running agent.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/host"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/api/diagnosis"
	"mesh.internal/onboarding/sidecar/capture"
)

const dialTimeout = 5 * time.Second

// Report is the outcome of an examination. Its JSON is that of `doctor --json`.
type Report struct {
	// Healthy says that the host serves and that no step is broken.
	Healthy bool   `json:"healthy"`
	Verdict string `json:"verdict"`
	// Check, Fix and Docs belong to the step at fault.
	Check    check.Name `json:"check,omitempty"`
	Fix      string     `json:"fix,omitempty"`
	Docs     string     `json:"docs,omitempty"`
	Checks   check.List `json:"checks"`
	Warnings []string   `json:"warnings"`
	// Paths says how traffic flows in each direction.
	Paths []string `json:"paths"`

	status *control.Status
	setup  host.Setup
}

// Shared returns the report in the form that both programs know.
func (r Report) Shared() diagnosis.Report {
	shared := diagnosis.Report{Healthy: r.Healthy, Verdict: r.Verdict, Check: string(r.Check), Fix: r.Fix, Docs: r.Docs, Warnings: r.Warnings, Paths: r.Paths}
	for _, result := range r.Checks {
		shared.Checks = append(shared.Checks, result.Shared())
	}
	return shared
}

// Examine goes through the steps. A running agent is the authority on those
// that it takes, since its environment and its sandbox are not the caller's.
func Examine(ctx context.Context, options agent.Options) Report {
	setup, found := agent.Load(options).Of(options.Workload)
	setup.Name = options.Workload
	r := Report{Checks: check.NewList(options.Workload), Warnings: []string{}, Paths: []string{}, setup: setup}
	status, err := options.Client().Status(ctx)
	switch {
	case err == nil:
		r.status, r.Checks, r.Warnings, r.Paths = &status, status.Checks, status.Warnings, paths(status)
		if exit := status.Sidecar.LastExit; exit != nil && exit.Reason != status.Verdict {
			r.Warnings = append(r.Warnings, fmt.Sprintf("at %s %s; `onboarding-agent status` has its last output", exit.At.Format(time.RFC3339), exit.Reason))
		}
		r.reachIstiod(ctx, status.Sidecar.Istiod)
	case errors.Is(err, control.ErrNoWorkload), !found && setup.Blocked == nil:
		r.Checks.Set(check.Config, check.Broken, control.NoWorkload(options.Workload).Error(), "")
	default:
		r.withoutAgent(ctx, err)
	}
	if message, fix := inspectHost(options.Dir); message != "" && status.Serving {
		r.Warnings = append(r.Warnings, message+"; "+fix)
	} else if message != "" {
		r.Checks.Set(check.Host, check.Broken, message, fix)
	}
	switch cause, broken := r.Checks.Cause(); {
	case broken:
		r.Verdict, r.Check, r.Fix, r.Docs = cause.Message, cause.Name, cause.Fix, cause.Name.Docs()
		if len(status.Workloads) > 0 {
			r.Verdict = "workload " + control.Worst(status.Workloads).WorkloadName() + ": " + r.Verdict
		}
	default:
		r.Verdict, r.Healthy = status.Verdict, status.Serving
	}
	return r
}

func (r *Report) withoutAgent(ctx context.Context, why error) {
	setup, list := r.setup, r.Checks
	// The way to the plane is the same for each workload.
	if len(setup.Workloads) > 0 {
		setup = setup.Workloads[0]
	}
	if blocked := setup.Blocked; blocked != nil {
		list.Set(blocked.Name, blocked.State, blocked.Message, blocked.Fix)
		return
	}
	list.Set(check.Config, check.OK, "group "+setup.Settings.Onboarding.Group.String(), "")
	list.Set(check.Host, check.OK, "", "")
	client := link.NewClient(setup.Route(), setup.Trust(setup.Identity.Enrollment),
		link.Host{Key: state.NewIdentity().Key, Group: setup.Settings.Onboarding.Group})
	skew, failure := client.Knock(ctx)
	setup.Route().Diagnose(list, skew, failure)
	if enrollment := setup.Identity.Enrollment; enrollment != nil {
		list.Set(check.Identity, check.OK, "has the key of "+enrollment.Host, "")
	}
	// Only the plane knows whether the group captures.
	if os.Geteuid() == 0 {
		if err := capture.Check(); err != nil {
			r.Warnings = append(r.Warnings, err.Error())
		}
	}
	fix := ""
	if errors.Is(why, control.ErrNotRunning) {
		fix = "run `systemctl start onboarding-agent`"
	}
	list.Set(check.Admission, check.Broken, why.Error(), fix)
}

// reachIstiod tries the address that the sidecar dials, if it does not use the tunnel.
func (r *Report) reachIstiod(ctx context.Context, address string) {
	if address == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := capture.Dialer().DialContext(ctx, "tcp", address)
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	if err != nil {
		r.Checks.Set(check.Istiod, check.Broken, fmt.Sprintf("cannot reach istiod at %s: %v", address, err),
			"check that istiod runs and that this host may dial it, or have the plane use the tunnel")
		return
	}
	_ = conn.Close()
	r.Checks.Set(check.Istiod, check.OK, address, "")
}

func paths(status control.Status) []string {
	sidecar := status.Sidecar
	if status.Address == "" {
		return []string{}
	}
	istiod, out, in := "through the plane at "+status.Link.Endpoint, "straight to their addresses", "straight to "+status.Address
	if sidecar.Istiod != "" {
		istiod = "straight to " + sidecar.Istiod
	}
	if sidecar.Network != "" {
		out = "straight within network " + sidecar.Network + ", and to another through its east-west gateway"
		in += ", unless network " + sidecar.Network + " has a gateway"
	}
	if workload := status.Workload; workload != nil {
		for _, forward := range workload.Forwards {
			in += fmt.Sprintf(", port %d to the workload's %d", forward.HostPort, forward.Port)
		}
	}
	return []string{"host to istiod: " + istiod, "host to pods: " + out, "pods to host: " + in}
}
