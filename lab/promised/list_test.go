package promised

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

func TestUpdateOnlyAddsLines(t *testing.T) {
	for update, want := range map[bool]string{false: "kept\nold\n", true: "kept\nnew\nold\n"} {
		path := filepath.Join(t.TempDir(), "list.txt")
		programs.Check(t, os.WriteFile(path, []byte("kept\nold\n"), 0o644))
		gone, added, err := compare(path, []string{"new", "kept", "new"}, update)
		programs.Check(t, err)
		text, err := os.ReadFile(path)
		programs.Check(t, err)
		if !slices.Equal(gone, []string{"old"}) || !slices.Equal(added, []string{"new"}) || string(text) != want {
			t.Errorf("with update %t: gone %q, added %q, and the list is %q, want %q", update, gone, added, text, want)
		}
	}
}
