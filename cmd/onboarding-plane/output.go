package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/terminal"
)

const watchInterval = time.Second

// The values of -o.
const formatJSON, formatYAML, formatWide, formatName = "json", "yaml", "wide", "name"

// output is the flags --json and -o.
type output struct {
	json    bool
	format  string
	formats []string
}

// outputFlags adds them, with some formats beside JSON and YAML.
func outputFlags(cmd *cobra.Command, more ...string) *output {
	o := &output{formats: append([]string{formatJSON, formatYAML}, more...)}
	cmd.Flags().BoolVar(&o.json, "json", false, "print JSON, with stable field names")
	cmd.Flags().VarP(o, "output", "o", "`format`: "+strings.Join(o.formats, ", "))
	completeFlag(cmd, "output", completeWords(o.formats...))
	return o
}

func (o *output) String() string { return o.format }
func (o *output) Type() string   { return "string" }

func (o *output) Set(format string) error {
	o.format = format
	if !slices.Contains(o.formats, format) {
		return fmt.Errorf("use one of %s", strings.Join(o.formats, ", "))
	}
	return nil
}

// isData reports whether the output is for a program.
func (o *output) isData() bool { return o.json || o.format == formatJSON || o.format == formatYAML }

func printData[T any](o *output, out io.Writer, value T) error {
	if o.format != formatYAML {
		return terminal.PrintJSON(out, value)
	}
	text, err := yaml.Marshal(value)
	if err == nil {
		_, err = out.Write(text)
	}
	return err
}

// printList prints a table, or for -o name only its first column.
func (o *output) printList(s terminal.Screen, rows [][]string) {
	if o.format != formatName {
		s.Table(rows)
		return
	}
	var names []string
	for _, row := range rows[1:] {
		names = append(names, row[0])
	}
	for _, name := range slices.Compact(names) {
		fmt.Fprintln(s, name)
	}
}

func age(since time.Time) string { return duration.HumanDuration(time.Since(since)) }

// short is as much of a fingerprint as tells roots apart.
func short(fingerprints ...string) string {
	var cut []string
	for _, fingerprint := range fingerprints {
		cut = append(cut, fingerprint[:min(len(fingerprint), 12)])
	}
	return strings.Join(cut, ",")
}

// watch prints a screen again whenever it changes, until it is the last or ctx
// ends. On a terminal each replaces the one before.
func watch(ctx context.Context, out io.Writer, draw func(terminal.Screen) (last bool, err error)) error {
	separator := "\n"
	if terminal.IsTerminal(out) {
		separator = "\x1b[H\x1b[2J"
	}
	for shown := ""; ; {
		var screen strings.Builder
		last, err := draw(terminal.Screen{Writer: &screen, Width: terminal.NewScreen(out).Width})
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Ctrl-C is how a watch ends.
		}
		if screen.String() != shown {
			if shown != "" {
				fmt.Fprint(out, separator)
			}
			shown = screen.String()
			fmt.Fprint(out, shown)
		}
		if last || err != nil {
			return err
		}
		backoff.Sleep(ctx, watchInterval)
	}
}
