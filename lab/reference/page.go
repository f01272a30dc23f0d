// Package reference writes the pages of docs/reference from the code. The tests
// named TestReference call it: they fail on a stale page, and `make generate` has them rewrite it.
package reference

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

// Page is a page of the reference while it is being written.
type Page struct {
	file        string
	text        strings.Builder
	undescribed []string
}

// NewPage starts a file of docs/reference. source says what to edit in order to change it.
func NewPage(file, title, source string) *Page {
	p := &Page{file: file}
	p.Paragraph(fmt.Sprintf("<!-- Do not edit. Change %s, and run `make generate`. -->", source))
	p.Paragraph("# " + title)
	return p
}

// Paragraph adds a block of Markdown.
func (p *Page) Paragraph(text string) {
	if p.text.Len() > 0 {
		p.text.WriteString("\n")
	}
	p.text.WriteString(text + "\n")
}

// Table starts a table. Its first column is a name, and its last a description.
func (p *Page) Table(columns ...string) {
	p.Paragraph("| " + strings.Join(columns, " | ") + " |\n" + strings.Repeat("|---", len(columns)) + "|")
}

// Row adds to the last table. The last cell is plain text, and the others are Markdown.
func (p *Page) Row(name string, cells ...string) {
	description := &cells[len(cells)-1]
	*description = sentence(*description)
	if *description == "" {
		p.undescribed = append(p.undescribed, name)
	}
	for _, cell := range append([]string{Code(name)}, cells...) {
		p.text.WriteString("| " + strings.ReplaceAll(cell, "|", `\|`) + " ")
	}
	p.text.WriteString("|\n")
}

// Code marks text as literal, unless there is none.
func Code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

// sentence puts a comment or a line of help on one line of Markdown.
func sentence(text string) string {
	parts := strings.Split(strings.Join(strings.Fields(text), " "), "`")
	for i := 0; i < len(parts); i += 2 {
		parts[i] = strings.NewReplacer("<", "&lt;", "*", `\*`).Replace(parts[i])
	}
	text = strings.Join(parts, "`")
	if text == "" || strings.HasSuffix(text, ".") {
		return text
	}
	return text + "."
}

func capitalised(text string) string {
	return strings.ToUpper(text[:min(1, len(text))]) + text[min(1, len(text)):]
}

// Check fails the test if an entry has no description, or if the file differs from the page. With update it writes the file first.
func (p *Page) Check(t testing.TB, update bool) {
	t.Helper()
	checkout, err := programs.Checkout()
	programs.Check(t, err)
	programs.Check(t, p.compare(filepath.Join(checkout, "docs", "reference", p.file), update))
}

func (p *Page) compare(path string, update bool) error {
	if len(p.undescribed) > 0 {
		return fmt.Errorf("these entries of docs/reference/%s have no description; the page's first line says where to write one:\n%s", p.file, strings.Join(p.undescribed, "\n"))
	}
	if update {
		return os.WriteFile(path, []byte(p.text.String()), 0o644)
	}
	if stored, err := os.ReadFile(path); err != nil || string(stored) != p.text.String() {
		return fmt.Errorf("docs/reference/%s is stale; run `make generate` and commit the result", p.file)
	}
	return nil
}
