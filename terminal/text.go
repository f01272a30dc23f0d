// Package terminal is how both programs print: text from elsewhere cannot steer the terminal, and lines fit its width.
package terminal

import (
	"encoding/json"
	"io"
	"strings"
	"unicode"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

func harmless(r rune) rune {
	if unicode.IsPrint(r) || r == '\n' || r == '\t' {
		return r
	}
	return ' '
}

// Escape returns text as one line, with a space for each character that could steer a terminal.
func Escape(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// EscapeLines is Escape that keeps line breaks and tabs.
func EscapeLines(text string) string { return strings.Map(harmless, text) }

// Escaping returns a writer that does as EscapeLines.
func Escaping(out io.Writer) io.WriteCloser { return transform.NewWriter(out, runes.Map(harmless)) }

// PrintJSON prints a value for a program or a person to read.
func PrintJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
