// Package redact takes secrets out of logs and config dumps before they leave the host.
// It knows them by their form, by the name that they are given, or because the host holds them.
package redact

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// Mark stands where a secret was. Envoy uses the same.
const Mark = "[redacted]"

const (
	// maxLine leaves room for a Wasm module in a config dump.
	maxLine = 16 << 20
	// minKnown keeps a short value, such as "true", from being cut out of every line.
	minKnown = 8

	// lineStart allows for the time, the host and the program, which journalctl can put first.
	lineStart  = `^(?:\S+ \S+ \S+: )?\s*`
	secretName = `(?:token|password|passwd|secret|credentials?|authorization|cookie|(?:api|access|secret|private|license)[-_]?key)`
)

var (
	// hints are in every line that a pattern can match. They spare most lines the patterns, which are slow.
	hints = []string{"token", "passw", "secret", "credential", "authorization", "cookie", "key", "bearer", "eyj", "oajt", "@"}

	// Each pattern keeps its first group.
	patterns = []*regexp.Regexp{
		regexp.MustCompile(`()eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`),
		regexp.MustCompile(`()oajt\d+_[\w-]+`),
		regexp.MustCompile(`()-----BEGIN [A-Z ]*PRIVATE KEY-----[^"]*?-----END [A-Z ]*PRIVATE KEY-----`),
		regexp.MustCompile(`(?i)(\bbearer |authorization: basic )[\w.~+/=-]{8,}`),
		regexp.MustCompile(`(://[^/\s:@"]*:)[^/\s@"]+(@)`),
		// JSON, then JSON within a JSON string, then a header in Envoy's debug log, then a query or a variable.
		regexp.MustCompile(`(?i)(` + secretName + `"\s*:\s*")(?:[^"\\]|\\.)+`),
		regexp.MustCompile(`(?i)(` + secretName + `\\"\s*:\s*\\")[^"\\]+`),
		regexp.MustCompile(`(?i)(` + secretName + `', ')[^']+`),
		regexp.MustCompile(`(?i)(` + secretName + `=\\?["'])[^"'\\]+`),
		regexp.MustCompile(`(?i)(` + secretName + `=)[^\s&"'\\]+`),
		// pilot-agent logs its proxy config as YAML, which in a JSON log is all one string.
		regexp.MustCompile(`(?i)(\\n\s*[\w.-]*` + secretName + `: )(?:[^"\\]|\\[^n])+`),
		regexp.MustCompile(`(?i)(` + lineStart + `[\w.-]*` + secretName + `: )\S.*`),
	}
	// A header, or a rule that matches one, has its name and its value on separate lines of a config dump.
	namesSecret = regexp.MustCompile(`(?i)^\s*"(?:key|name)": "[\w-]*` + secretName + `",?\s*$`)
	headerValue = regexp.MustCompile(`^(\s*"(?:value|exact|exact_match|prefix|suffix|contains|inline_string)": ")(?:[^"\\]|\\.)+`)
	keyStart    = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY-----\s*$`)
	keyLine     = regexp.MustCompile(lineStart + `([A-Za-z0-9+/=]+|-----END [A-Z ]*-----)\s*$`)
)

// Redactor follows one text, line by line.
type Redactor struct {
	known []string
	// valueWithin counts the lines in which the value of a secret header may still come.
	valueWithin int
	inKey       bool
}

// New returns a redactor that also takes out some known values.
func New(known ...string) *Redactor {
	return &Redactor{known: slices.DeleteFunc(slices.Clone(known), func(value string) bool { return len(value) < minKnown })}
}

// Line returns the next line, which has no line break, without its secrets.
func (r *Redactor) Line(line string) string {
	r.inKey = r.inKey && keyLine.MatchString(line)
	if r.inKey {
		return Mark
	}
	for _, value := range r.known {
		line = strings.ReplaceAll(line, value, Mark)
	}
	if r.valueWithin > 0 {
		r.valueWithin--
		line = headerValue.ReplaceAllString(line, "${1}"+Mark)
	}
	if lower := strings.ToLower(line); !slices.ContainsFunc(hints, func(hint string) bool { return strings.Contains(lower, hint) }) {
		return line
	}
	// Every resource of a config dump has this line, and the "@" in it.
	if strings.HasPrefix(strings.TrimSpace(line), `"@type": "type.googleapis.com/`) {
		return line
	}
	r.inKey = keyStart.MatchString(line)
	if namesSecret.MatchString(line) {
		r.valueWithin = 2
	}
	for _, pattern := range patterns {
		line = pattern.ReplaceAllString(line, "${1}"+Mark+"${2}")
	}
	return line
}

// Copy copies text without its secrets. It writes in large pieces, but holds nothing back while it waits for more.
func (r *Redactor) Copy(out io.Writer, in io.Reader) error {
	pieces := bufio.NewWriterSize(out, 16<<10)
	lines := bufio.NewScanner(flushingReader{in, pieces})
	lines.Buffer(make([]byte, 16<<10), maxLine)
	for lines.Scan() {
		if _, err := pieces.WriteString(r.Line(lines.Text()) + "\n"); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("a line is longer than the limit of %d MiB", maxLine>>20)
	}
	return errors.Join(lines.Err(), pieces.Flush())
}

// Bytes is Copy for text in memory. It ends before a line that is too long.
func (r *Redactor) Bytes(text []byte) []byte {
	var out bytes.Buffer
	_ = r.Copy(&out, bytes.NewReader(text))
	return out.Bytes()
}

type flushingReader struct {
	io.Reader
	pending *bufio.Writer
}

func (f flushingReader) Read(p []byte) (int, error) {
	if err := f.pending.Flush(); err != nil {
		return 0, err
	}
	return f.Reader.Read(p)
}
