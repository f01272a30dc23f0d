// Command onboarding-agent keeps a host in an Istio mesh.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/terminal"
)

// version is set by the linker.
var version = "dev"

// errVerdict ends a command that has printed a bad verdict already.
var errVerdict = errors.New("bad verdict")

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := newRootCommand().ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errVerdict) {
		fmt.Fprintln(os.Stderr, "onboarding-agent:", terminal.EscapeLines(err.Error()))
	}
	if errors.As(err, new(terminal.UsageError)) {
		return 2
	}
	return 1
}

func newRootCommand() *cobra.Command {
	root := newRunCommand()
	root.Use, root.Short = "onboarding-agent", "Keep this host in an Istio mesh"
	root.Long = "Keep this host in an Istio mesh. With no command, it runs the daemon."
	root.Example = "  sudo onboarding-agent join < token\n  onboarding-agent status"
	addHostFlags(root)
	root.PersistentPreRun = warnOfBlanks
	root.AddCommand(newRunCommand(), newPreflightCommand(), newJoinCommand(), newLeaveCommand(), aboutUnit(newWaitCommand()), aboutWorkload(newStatusCommand()),
		aboutWorkload(newDoctorCommand()), newConfigCommand(), aboutUnit(newCordonCommand()),
		aboutUnit(newUncordonCommand()), aboutWorkload(newRestartCommand()),
		newClosePortsCommand(), newUpdaterCommand(), newManCommand())
	root.AddCommand(unitCommands()...)
	terminal.Complete(root, version)
	return root
}

// warnOfBlanks names the settings that have no value, before each command that reads them. The
// daemon's warnings reach the journal, and so do those of `config show` at each reload of the unit.
func warnOfBlanks(cmd *cobra.Command, _ []string) {
	if cmd.HasParent() && !slices.Contains([]string{"run", "preflight", "join", "doctor", "show"}, cmd.Name()) {
		return
	}
	// The command itself reports bad options.
	if options, err := optionsOf(cmd); err == nil {
		for _, warning := range config.Blanks(options.Sources) {
			cmd.PrintErrln("onboarding-agent: warning:", terminal.EscapeLines(warning))
		}
	}
}
