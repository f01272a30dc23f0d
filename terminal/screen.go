package terminal

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// narrowest is the least room that is worth wrapping text into.
const narrowest = 30

// Screen prints labelled lines and tables. It wraps them only on a terminal, so that grep finds a whole message.
type Screen struct {
	io.Writer
	// Width is 0 for no limit.
	Width int
}

// NewScreen returns a screen that is as wide as the terminal, or as COLUMNS says.
func NewScreen(out io.Writer) Screen {
	s := Screen{Writer: out}
	if file, ok := out.(*os.File); ok {
		s.Width, _, _ = term.GetSize(int(file.Fd())) //nolint:gosec // A descriptor fits.
	}
	if columns, err := strconv.Atoi(os.Getenv("COLUMNS")); err == nil {
		s.Width = columns
	}
	return s
}

// IsTerminal reports whether a person is watching a writer.
func IsTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) //nolint:gosec // A descriptor fits.
}

// Line prints text after a label, and its further lines under its first.
func (s Screen) Line(label, text string) {
	indent := width(label)
	if s.Width > 0 && s.Width-indent < narrowest {
		indent = 4
	}
	row := Escape(label)
	for i, word := range strings.Fields(Escape(text)) {
		switch {
		case s.Width > 0 && width(row+word) >= s.Width && width(row) > indent:
			fmt.Fprintln(s, strings.TrimRight(row, " "))
			row = strings.Repeat(" ", indent)
		case i > 0:
			row += " "
		}
		row += word
	}
	fmt.Fprintln(s, strings.TrimRight(row, " "))
}

// Field prints a line only if it has a text.
func (s Screen) Field(name, text string) {
	if text != "" {
		s.Line(fmt.Sprintf("%-9s", name+":"), text)
	}
}

// Gap prints an empty line.
func (s Screen) Gap() { fmt.Fprintln(s) }

// Table aligns rows of equal length, with a dash for an empty cell, and wraps their last column. If the
// other columns do not fit either, each row is printed as a list, with the first row's cells as the labels.
func (s Screen) Table(rows [][]string) {
	last := len(rows[0]) - 1
	widths, total := make([]int, last), 0
	for _, row := range rows {
		for i, cell := range row[:last] {
			widths[i] = max(widths[i], width(cell), 1)
		}
	}
	for _, each := range widths {
		total += each + 2
	}
	if s.Width > 0 && total+width(rows[0][last]) >= s.Width && last > 1 {
		s.lists(rows[0], rows[1:])
		return
	}
	for _, row := range rows {
		var label strings.Builder
		for i, cell := range row[:last] {
			fmt.Fprintf(&label, "%-*s", widths[i]+2, cmp.Or(cell, "-"))
		}
		s.Line(label.String(), cmp.Or(row[last], "-"))
	}
}

func (s Screen) lists(labels []string, rows [][]string) {
	for i, row := range rows {
		if i > 0 {
			s.Gap()
		}
		var pairs [][]string
		for j, cell := range row {
			pairs = append(pairs, []string{labels[j], cell})
		}
		s.Table(pairs)
	}
}

func width(text string) int { return utf8.RuneCountInString(text) }
