package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/duration"
)

const watchInterval = time.Second

func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON, with stable field names")
}

func printJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// printTable aligns rows, with a dash for an empty cell.
func printTable(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(inert(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// inert replaces each character that could steer a terminal.
func inert(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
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
func watch(ctx context.Context, out io.Writer, draw func(io.Writer) (last bool, err error)) error {
	separator := "\n"
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) { //nolint:gosec // A descriptor fits.
		separator = "\x1b[H\x1b[2J"
	}
	for shown := ""; ; {
		var screen strings.Builder
		last, err := draw(&screen)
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
		select {
		case <-ctx.Done():
		case <-time.After(watchInterval):
		}
	}
}
