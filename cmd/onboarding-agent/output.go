package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON, with stable field names")
}

func printJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// inert replaces each character that could steer a terminal.
func inert(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) || r == '\n' {
			return r
		}
		return ' '
	}, text)
}

// screen prints labelled lines. It wraps them only on a terminal, so that grep finds a whole message.
type screen struct {
	out   io.Writer
	width int
}

func newScreen(out io.Writer) screen {
	s := screen{out: out}
	if file, ok := out.(*os.File); ok {
		s.width, _, _ = term.GetSize(int(file.Fd())) //nolint:gosec // A descriptor fits.
	}
	if columns, err := strconv.Atoi(os.Getenv("COLUMNS")); err == nil {
		s.width = columns
	}
	return s
}

// line prints text after a label, and its further lines under its first.
func (s screen) line(label, text string) {
	indent := len(label)
	if s.width > 0 && s.width-indent < 30 {
		indent = 4
	}
	row := label
	for i, word := range strings.Fields(inert(text)) {
		switch {
		case s.width > 0 && utf8.RuneCountInString(row+word) >= s.width && len(row) > indent:
			fmt.Fprintln(s.out, strings.TrimRight(row, " "))
			row = strings.Repeat(" ", indent)
		case i > 0:
			row += " "
		}
		row += word
	}
	fmt.Fprintln(s.out, strings.TrimRight(row, " "))
}

// field prints a line only if it has a text.
func (s screen) field(name, text string) {
	if text != "" {
		s.line(fmt.Sprintf("%-9s", name+":"), text)
	}
}

func (s screen) gap() { fmt.Fprintln(s.out) }
