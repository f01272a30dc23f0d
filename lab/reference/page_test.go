package reference

import (
	"path/filepath"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

func TestStaleAndUndescribedPagesFail(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.md")
	page := func(description string) *Page {
		p := NewPage("page.md", "Title", "the code")
		p.Table("Name", "Description")
		p.Row("port", description)
		return p
	}
	programs.Check(t, page("The port").compare(path, true))
	programs.Check(t, page("The port").compare(path, false))
	if err := page("Another port").compare(path, false); err == nil || !strings.Contains(err.Error(), "make generate") {
		t.Errorf("a stale page gave %v", err)
	}
	if err := page(" \n").compare(path, true); err == nil || !strings.HasSuffix(err.Error(), "\nport") {
		t.Errorf("an entry with no description gave %v", err)
	}
}
