// Package yamlslip names the invisible characters for which a YAML parser has no clear words.
package yamlslip

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	tabIndent = regexp.MustCompile(`^[ -]*\t\s*[^\s#]`)
	// oddSpace matches one where the syntax needs a plain space: in the indentation, after a dash, or around a key's colon.
	oddSpace = regexp.MustCompile(`^(?:[ -]*|[^#]*?:|[^#:]*?)([\x{a0}\x{2007}\x{202f}])`)
)

// Find says which line of a text that does not parse has a tab in its indentation or a no-break space, and what to do. It is empty if none has.
func Find(text string) string {
	// JSON may be indented with tabs.
	isJSON := strings.HasPrefix(strings.TrimSpace(text), "{")
	for i, line := range strings.Split(text, "\n") {
		if found := oddSpace.FindStringSubmatch(line); found != nil {
			return fmt.Sprintf("line %d has a no-break space (%U), as text from a web page often does; type a plain space in its place",
				i+1, []rune(found[1])[0])
		}
		if !isJSON && tabIndent.MatchString(line) {
			return fmt.Sprintf("line %d has a tab; indent with spaces, not tabs", i+1)
		}
	}
	return ""
}

// Explain adds what Find says to the error that a text gave.
func Explain(err error, text string) error {
	if slip := Find(text); err != nil && slip != "" {
		return fmt.Errorf("%w; %s", err, slip)
	}
	return err
}
