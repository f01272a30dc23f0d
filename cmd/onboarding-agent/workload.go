package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mesh.internal/onboarding/agent"
	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/service"
	"mesh.internal/onboarding/agent/units"
	"mesh.internal/onboarding/terminal"
)

// workloadFlags are those of `join --workload`.
type workloadFlags struct {
	flags     *pflag.FlagSet
	settings  config.WorkloadConfig
	group     string
	hostPorts []string
	loopback  []uint
	restart   bool
}

func (w *workloadFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().String("workload", "", "add a workload of this `name`, and leave the rest of the host outside the mesh")
	w.flags = pflag.NewFlagSet("workload", pflag.ContinueOnError)
	w.flags.StringSliceVar(&w.settings.Units, "unit", nil, "with --workload: a systemd `service` that runs in it; may be repeated")
	w.flags.StringSliceVar(&w.hostPorts, "host-port", nil, "with --workload: the host's port for one of the group's, as `NAME=PORT`; may be repeated")
	w.flags.StringVar(&w.group, "group", "", "with --workload: the `NAMESPACE/GROUP` to join by the host's cloud identity, in place of a token")
	w.flags.UintSliceVar(&w.loopback, "loopback-port", nil, "with --workload: a TCP `port` of the host's 127.0.0.1 that it may reach; may be repeated")
	w.flags.BoolVar(&w.settings.AllowMetadata, "allow-metadata", false,
		"with --workload: let it reach the cloud's metadata service, and so the host's cloud identity")
	w.flags.BoolVar(&w.restart, "restart", false, "with --workload: restart its running units, which move into its network only when they start")
	cmd.Flags().AddFlagSet(w.flags)
}

// checkUnused keeps a slip from joining the whole host.
func (w *workloadFlags) checkUnused(cmd *cobra.Command) (err error) {
	w.flags.VisitAll(func(flag *pflag.Flag) {
		if cmd.Flags().Changed(flag.Name) {
			err = terminal.Usagef("--%s goes with --workload NAME", flag.Name)
		}
	})
	return err
}

func (w *workloadFlags) read() (config.WorkloadConfig, error) {
	settings := w.settings
	if w.group != "" {
		var found bool
		settings.Group.Namespace, settings.Group.Name, found = strings.Cut(w.group, "/")
		if !found {
			return settings, terminal.Usagef("--group is %.80q; write NAMESPACE/GROUP", w.group)
		}
	}
	settings.HostPorts = map[string]uint16{}
	for _, pair := range w.hostPorts {
		name, text, _ := strings.Cut(pair, "=")
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil || port == 0 || settings.HostPorts[name] != 0 {
			return settings, terminal.Usagef("--host-port is %.80q; give each of the group's port names once, with a port from 1 to 65535, as in http=18080", pair)
		}
		settings.HostPorts[name] = uint16(port)
	}
	for _, port := range w.loopback {
		if port == 0 || port > math.MaxUint16 {
			return settings, terminal.Usagef("--loopback-port is %d; give a port from 1 to 65535", port)
		}
		settings.LoopbackPorts = append(settings.LoopbackPorts, uint16(port))
	}
	return settings, nil
}

// declare returns the workload's files as they will be, or why the host cannot have it. It changes nothing.
func (w *workloadFlags) declare(ctx context.Context, options agent.Options, sources config.Sources) (d config.Declared, err error) {
	given, err := w.read()
	if err != nil {
		return d, err
	}
	if d.Token, err = config.LoadToken(sources); err != nil {
		return d, err
	}
	d.Name = options.Workload
	all, _ := config.LoadWorkloads(options.Sources)
	if at := slices.IndexFunc(all, func(earlier config.Declared) bool { return earlier.Name == d.Name }); at >= 0 {
		earlier := all[at]
		if earlier.Err != nil {
			return d, fmt.Errorf("a join adds to the workload's files, so mend or delete them first: %w", earlier.Err)
		}
		d.Settings = earlier.Settings
		if d.Token != nil {
			d.Settings.Group = config.Group{}
		} else if w.group == "" {
			d.Token = earlier.Token
		}
	}
	d.Settings = d.Settings.Adding(given)
	if w.flags.Changed("allow-metadata") {
		d.Settings.AllowMetadata = given.AllowMetadata
	}
	if len(d.Settings.Units) == 0 {
		return d, terminal.Usagef("--workload needs --unit, which names the application's systemd service")
	}
	if err := d.Settings.Check(); err != nil {
		return d, terminal.Usagef("%v", err)
	}
	// The service sees neither this process's token nor its variables.
	options.Sources = config.Sources{}
	if err := cmp.Or(agent.Load(options).CheckDeclared(options.Sources, d), units.CheckSystemd(ctx)); err != nil {
		return d, err
	}
	states, err := units.Look(ctx, d.Name, d.Settings.Units)
	if at := slices.IndexFunc(states, func(s units.State) bool { return !s.Known }); at >= 0 {
		err = fmt.Errorf("systemd has no unit %s; install it first, or check its name with `systemctl list-unit-files`", states[at].Name)
	}
	return d, err
}

func (w *workloadFlags) join(cmd *cobra.Command, options agent.Options, sources config.Sources, wanted goal) error {
	ctx, client, out := cmd.Context(), options.Client(), terminal.NewScreen(cmd.OutOrStdout())
	d, err := w.declare(ctx, options, sources)
	if err != nil {
		return err
	}
	token, err := tokenText(d.Token)
	if err == nil {
		err = service.Declare(d.Name, d.Settings, token)
	}
	if err == nil {
		if _, err = reloadAgent(ctx, options); errors.Is(err, control.ErrNotRunning) {
			err = service.Configure(ctx, "")
		} else if err == nil {
			err = service.Start(ctx)
		}
	}
	if err != nil {
		return err
	}
	var last control.Status
	var restartErr error
	restarted := false
	err = showSteps(cmd, client, wanted, func(status control.Status) bool {
		last = status
		switch waiting := status.Workload.RestartUnits; {
		case len(waiting) == 0:
			return status.Check == check.Network && status.Fix != "" && !restarted
		case !status.SidecarReady || restarted:
			return false
		case w.restart:
			out.Line("", "Restarting "+strings.Join(waiting, " ")+".")
			restarted, restartErr = true, service.RestartUnits(ctx, waiting)
			return restartErr != nil
		}
		return true
	})
	for _, warning := range last.Warnings {
		out.Field("Warning", warning)
	}
	// The workload has joined, and the rest is for the application's owner to time.
	if err != nil && !w.restart && last.SidecarReady && len(last.Workload.RestartUnits) > 0 {
		out.Line("", "The workload has joined, and serves once you run `systemctl restart "+strings.Join(last.Workload.RestartUnits, " ")+"`.")
		return nil
	}
	return cmp.Or(restartErr, err)
}

// reloadAgent returns the host's status once the agent runs by the files on disk.
func reloadAgent(ctx context.Context, options agent.Options) (control.Status, error) {
	options.Workload = ""
	return options.Client().Give(ctx, control.Order{Verb: control.Reload}, func(control.Status) bool { return true })
}

// leaveWorkload deletes a workload's files, which is what makes it leave, and waits until the agent has removed it.
func leaveWorkload(cmd *cobra.Command, options agent.Options) error {
	ctx, name := cmd.Context(), options.Workload
	if _, found := agent.Load(options).Of(name); !found {
		return control.NoWorkload(name)
	}
	if _, err := options.Client().Status(ctx); errors.Is(err, control.ErrNotRunning) {
		return fmt.Errorf("%w, and must tell the plane; run `systemctl start onboarding-agent` first", err)
	}
	err := service.Undeclare(name)
	if err == nil {
		_, err = reloadAgent(ctx, options)
	}
	if err != nil {
		return err
	}
	cmd.PrintErrln("Withdrawing the workload and draining its sidecar.")
	var last control.Status
	options.Workload = ""
	_, err = options.Client().Await(ctx, func(host control.Status) bool {
		own, gone := host.Of(name)
		if gone == nil {
			last = own
		}
		return gone != nil || own.Workload.LeaveError != ""
	})
	if err == nil && last.Workload != nil && last.Workload.LeaveError != "" {
		err = errors.New(last.Workload.LeaveError + "; run this again")
	}
	if err == nil {
		terminal.NewScreen(cmd.OutOrStdout()).Line("The workload has left the mesh.", "")
	}
	return err
}

// unitsInside returns the units that run in the network of a workload, or with "" of any.
func unitsInside(ctx context.Context, options agent.Options) (inside []string) {
	names, _ := options.Dir.WorkloadNames()
	for _, name := range names {
		stored, _ := options.Dir.Workload(name)
		if stored == nil || options.Workload != "" && name != options.Workload {
			continue
		}
		states, _ := units.Look(ctx, name, slices.Concat(stored.Settings.Units, stored.Detached))
		for _, unit := range states {
			if unit.Inside() {
				inside = append(inside, unit.Name)
			}
		}
	}
	return inside
}
