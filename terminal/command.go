package terminal

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// UsageError is a mistake in a command line. Both programs exit with 2 for one.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }

// Usagef returns a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// Complete gives a program's commands what they all share: --version, help that fits
// the terminal, and a UsageError for a wrong command, flag or number of arguments.
func Complete(root *cobra.Command, version string) {
	root.SilenceUsage, root.SilenceErrors, root.Version = true, true, version
	root.SetHelpFunc(help)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return Usagef("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(&cobra.Command{
		Use: "version", Short: "Print the version", Example: "  " + root.DisplayName() + " version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), version) },
	})
	checkArguments(root)
}

func checkArguments(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		checkArguments(child)
	}
	check := cmd.Args
	if cmd.HasSubCommands() {
		// cobra checks no argument of a command that cannot run.
		cmd.SuggestionsMinimumDistance, check = 2, refuseUnknown
		if !cmd.Runnable() {
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
	if check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if err := check(cmd, args); err != nil {
				return UsageError{err}
			}
			return nil
		}
	}
}

func refuseUnknown(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	fix := "see `" + cmd.CommandPath() + " --help`"
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		fix = "did you mean " + near[0] + "?"
	}
	return fmt.Errorf("unknown command %q; %s", args[0], fix)
}

// helpLabel matches the start of a line of help up to its text: the indentation, and a command's or a flag's name.
var helpLabel = regexp.MustCompile(`^ +(-.*?  +|[a-z-]+  +)?`)

// help wraps cobra's own text. A template would do so too, but with one the linker must keep every method of the program.
func help(cmd *cobra.Command, _ []string) {
	s, about := NewScreen(cmd.OutOrStdout()), cmd.Long
	if about == "" {
		about = cmd.Short
	}
	for line := range strings.Lines(about + "\n\n" + cmd.UsageString()) {
		line = strings.TrimRight(line, "\n")
		if s.Width == 0 || width(line) <= s.Width {
			fmt.Fprintln(s, line)
			continue
		}
		label := helpLabel.FindString(line)
		s.Line(label, line[len(label):])
	}
}
