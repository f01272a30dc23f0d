package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/terminal"
)

const startFix = "run `systemctl start onboarding-agent`, or `onboarding-agent doctor` to check the rest"

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Say whether the host is serving, and if not why", Example: "  onboarding-agent status --json", Args: cobra.NoArgs,
		Long: "Say whether the host is serving, and if not why. It exits with 1 unless the host is serving.",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = withOptions(func(cmd *cobra.Command, options agent.Options) error {
		status, err := options.Client().Status(cmd.Context())
		if errors.Is(err, control.ErrNotRunning) {
			status = control.Status{
				Phase: "stopped", Verdict: err.Error(), Fix: startFix, AgentVersion: version,
				Cordons: []string{}, Warnings: []string{}, Checks: check.NewList(options.Workload), Sidecar: control.Sidecar{MeshRoots: []string{}},
			}
			if options.Dir != state.DefaultDir {
				status.Fix = "check that --state-dir is " + string(options.Dir) + " for the daemon too, or start it"
			}
		} else if err != nil {
			return err
		}
		if !*asJSON {
			printStatus(terminal.NewScreen(cmd.OutOrStdout()), status)
		} else if err := terminal.PrintJSON(cmd.OutOrStdout(), status); err != nil {
			return err
		}
		if !status.Serving {
			return errVerdict
		}
		return nil
	})
	return cmd
}

func printStatus(s terminal.Screen, status control.Status) {
	if status.Serving {
		s.Line("Serving.", "")
	} else {
		s.Line("Not serving: ", status.Verdict)
		s.Field("Fix", status.Fix)
	}
	if len(status.Workloads) > 0 {
		printWorkloads(s, status)
		return
	}
	if status.Group != "" {
		s.Gap()
	}
	s.Field("Host", status.Host)
	s.Field("Group", status.Group)
	s.Field("Address", status.Address)
	if workload := status.Workload; workload != nil {
		s.Field("Units", strings.Join(workload.Units, " "))
		s.Field("Ports", forwardsOf(workload))
	}
	if link := status.Link; link.Connected {
		s.Field("Plane", fmt.Sprintf("%s, linked to replica %s", link.Endpoint, link.Replica))
	} else if link.Endpoint != "" {
		s.Field("Plane", link.Endpoint+", not linked")
	}
	if sidecar := status.Sidecar; sidecar.Version != "" {
		process := "not running"
		if sidecar.PID != 0 {
			process = fmt.Sprint("process ", sidecar.PID)
		}
		if sidecar.OnTrial {
			process += ", on trial"
		}
		s.Field("Sidecar", fmt.Sprintf("%s, %s mode, %s", sidecar.Version, sidecar.Mode, process))
	}
	if version := status.Sidecar.Starting; version != "" {
		s.Field("Next", version+", starting beside it")
	}
	for _, drain := range status.Sidecar.Draining {
		count := "its"
		if drain.Connections != nil {
			count = strconv.Itoa(*drain.Connections)
		}
		s.Field("Old", fmt.Sprintf("%s, draining %s connections until %s at the latest", drain.Version, count, drain.Until.Format(time.RFC3339)))
	}
	if exit := status.Sidecar.LastExit; exit != nil {
		s.Field("Exit", exit.At.Format(time.RFC3339)+", "+exit.Reason)
		for _, line := range exit.Output {
			s.Field("Output", line)
		}
	}
	s.Field("Update", status.Update.Note)
	for _, warning := range status.Warnings {
		s.Field("Warning", warning)
	}
}

func printWorkloads(s terminal.Screen, host control.Status) {
	rows := [][]string{{"WORKLOAD", "GROUP", "UNITS", "STATUS"}}
	for _, each := range host.Workloads {
		rows = append(rows, []string{each.Workload.Name, each.Group, strings.Join(each.Workload.Units, " "), each.Verdict})
	}
	s.Gap()
	s.Table(rows)
	s.Gap()
	s.Field("Update", host.Update.Note)
	for _, warning := range host.Warnings {
		s.Field("Warning", warning)
	}
	s.Field("More", "`onboarding-agent status --workload NAME`")
}

func forwardsOf(workload *control.Workload) string {
	var pairs []string
	for _, forward := range workload.Forwards {
		pairs = append(pairs, fmt.Sprintf("%d to %d", forward.HostPort, forward.Port))
	}
	return strings.Join(pairs, ", ")
}

// goal is what wait and join wait for.
type goal struct {
	what    string
	timeout time.Duration
}

func (g *goal) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&g.what, "for", "serving", "what to wait for: `serving`, or sidecar for the sidecar alone")
	cmd.Flags().DurationVar(&g.timeout, "timeout", 5*time.Minute, "longest wait; 0 is for ever")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if g.what != "serving" && g.what != "sidecar" {
			return terminal.Usagef("--for is %q, not serving or sidecar; see --help", g.what)
		}
		return nil
	}
}

func (g *goal) reached(status control.Status) bool {
	// A host can serve before it has the mesh's names, which an application needs.
	if g.what == "sidecar" {
		return status.SidecarReady
	}
	return status.Serving
}

// await returns nil once the goal is reached. It passes each status to giveUp, which may end the wait.
func (g *goal) await(ctx context.Context, client control.Client, giveUp func(control.Status) bool) error {
	if g.timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.timeout)
		defer cancel()
	}
	status, err := client.Await(ctx, func(status control.Status) bool { return giveUp(status) || g.reached(status) })
	switch {
	case errors.Is(err, control.ErrNotRunning):
		return fmt.Errorf("%w; %s", err, startFix)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("gave up after %s: %s", g.timeout, withFix(status))
	case err == nil && !g.reached(status):
		return errors.New(withFix(status))
	}
	return err
}

func withFix(status control.Status) string {
	if status.Fix == "" {
		return status.Verdict
	}
	return status.Verdict + "; " + status.Fix
}

func newWaitCommand() *cobra.Command {
	var wanted goal
	cmd := &cobra.Command{
		Use: "wait", Short: "Wait until the host is serving", Example: "  onboarding-agent wait --for sidecar --timeout 2m", Args: cobra.NoArgs,
		Long: "Wait until the host is serving, or until its sidecar is ready. It waits for the daemon to appear, too.",
		RunE: withOptions(func(cmd *cobra.Command, options agent.Options) error {
			return wanted.await(cmd.Context(), options.Client(), func(control.Status) bool { return false })
		}),
	}
	wanted.addTo(cmd)
	return cmd
}
