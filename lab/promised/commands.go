package promised

import (
	"reflect"
	"slices"
	"testing"

	"github.com/spf13/cobra"
)

// Commands returns a command and all below it, hidden ones too.
func Commands(root *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{root}
	for _, child := range root.Commands() {
		all = append(all, Commands(child)...)
	}
	return all
}

// Flag is a flag as a command line has it.
type Flag struct{ Name, Shorthand, Type string }

// Flags returns the flags that a command accepts. The inherited ones count, so
// that a flag may move up to a parent.
func Flags(cmd *cobra.Command) (flags []Flag) {
	for _, flag := range slices.Concat(visited(cmd.LocalFlags().VisitAll), visited(cmd.InheritedFlags().VisitAll)) {
		flags = append(flags, Flag{Name: flag.Name, Shorthand: flag.Shorthand, Type: flag.Value.Type()})
	}
	return flags
}

func visited[T any](visit func(func(T))) (all []T) {
	visit(func(item T) { all = append(all, item) })
	return all
}

// CommandLines returns a line for each command, alias, flag and short flag of a program.
func CommandLines(root *cobra.Command) (lines []string) {
	for _, cmd := range Commands(root) {
		path := cmd.CommandPath()
		lines = append(lines, path)
		for _, alias := range cmd.Aliases {
			lines = append(lines, path+" is also "+alias)
		}
		for _, flag := range Flags(cmd) {
			lines = append(lines, path+" --"+flag.Name+" "+flag.Type)
			if flag.Shorthand != "" {
				lines = append(lines, path+" -"+flag.Shorthand+" is --"+flag.Name)
			}
		}
	}
	return lines
}

// Outputs holds the types that each command prints for --json, by the command's path.
type Outputs map[string][]reflect.Type

// Lines returns a line for each field that a program prints for --json. It
// fails the test if a command has that flag and no type here.
func (o Outputs) Lines(t testing.TB, root *cobra.Command) (lines []string) {
	t.Helper()
	for _, cmd := range Commands(root) {
		if cmd.Flag("json") == nil {
			continue
		}
		path := cmd.CommandPath()
		if len(o[path]) == 0 {
			t.Errorf("`%s` has --json; name the type that it prints in this test", path)
		}
		for _, printed := range o[path] {
			for _, field := range Fields(printed, "json") {
				line := path + " " + field.String()
				// A script that reads a false or a zero breaks when it is left out.
				if field.Omitted {
					line += ", if set"
				}
				lines = append(lines, line)
			}
		}
	}
	return lines
}
