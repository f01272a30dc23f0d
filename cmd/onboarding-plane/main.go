// Command onboarding-plane admits hosts to an Istio mesh, and is the operator's tool for them.
// Under the name kubectl-onboarding it is a plugin of kubectl.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/terminal"
)

// version is set by the linker.
var version = "dev"

const programName, pluginName = "onboarding-plane", "kubectl onboarding"

// exitError ends the program with a code. A nil err prints nothing.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// kubectl asks a program of the second name to complete a plugin's arguments.
	called := strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe")
	completes := called == "kubectl_complete-onboarding"
	root := newRootCommand(called == "kubectl-onboarding" || completes)
	if completes {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		exit = (exitError{code: 1, err: err})
		if errors.As(err, new(terminal.UsageError)) {
			exit.code = 2
		}
	}
	if exit.err != nil {
		fmt.Fprintln(os.Stderr, root.DisplayName()+":", asCalled(root, terminal.EscapeLines(exit.err.Error())))
	}
	return exit.code
}

func newRootCommand(plugin bool) *cobra.Command {
	root := &cobra.Command{
		Use:     programName,
		Short:   "Admit hosts to an Istio mesh, and operate them",
		Example: "  onboarding-plane token create shop/ledger\n  onboarding-plane hosts",
	}
	cluster := &clusterFlags{plugin: plugin}
	cluster.addTo(root)
	root.AddCommand(newServeCommand(cluster), newTokenCommand(cluster), newHostsCommand(cluster), newDescribeCommand(cluster), newGetCommand(cluster),
		newLogsCommand(cluster), newProxyConfigCommand(cluster), newDoctorCommand(cluster), newDashboardCommand(cluster),
		newBrakeCommand(cluster), newCACommand(cluster), newRolloutCommand(cluster))
	root.AddCommand(actionCommands(cluster)...)
	root.AddCommand(newCloudInitCommand(cluster), newPolicyCommand(), newReportCommand(cluster), newProofCommand(), newCheckCommand(cluster))
	if plugin {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: pluginName}
		renameInExamples(root)
	}
	terminal.Complete(root, version)
	return root
}

func renameInExamples(cmd *cobra.Command) {
	cmd.Example = strings.ReplaceAll(cmd.Example, programName+" ", pluginName+" ")
	for _, child := range cmd.Commands() {
		renameInExamples(child)
	}
}

// asCalled has the commands that a message advises start with the name by which the program was called.
func asCalled(cmd *cobra.Command, message string) string {
	return strings.ReplaceAll(message, "`"+programName+" ", "`"+cmd.Root().DisplayName()+" ")
}

// newGroupCommand returns a command that only holds others.
func newGroupCommand(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Example: children[0].Example}
	cmd.AddCommand(children...)
	return cmd
}

// newGetCommand has the lists under the names that kubectl would give them.
func newGetCommand(flags *clusterFlags) *cobra.Command {
	hosts, tokens, rollouts := newHostsCommand(flags), newTokenListCommand(flags), newRolloutStatusCommand(flags)
	tokens.Use, rollouts.Use = "tokens", "rollouts [[NAMESPACE/]NAME]"
	lists := []*cobra.Command{hosts, tokens, rollouts}
	for _, list := range lists {
		list.Aliases, list.Example = []string{strings.TrimSuffix(list.Name(), "s")}, "  onboarding-plane get "+list.Name()+" -n shop -o yaml"
	}
	return newGroupCommand("get", "List hosts, tokens or rollouts", lists...)
}
