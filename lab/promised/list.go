// Package promised compares the names that the product has today with the
// lists in testdata/promised, which hold every name that it has promised.
package promised

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

// UpdateUsage describes the -update flag of a test that calls Check.
const UpdateUsage = "add new names to the lists in testdata/promised, and rewrite docs/reference"

// List is one file of names.
type List struct {
	// File is its name in testdata/promised.
	File string
	// Promise is what breaks when a name goes, as in "flags keep working".
	Promise string
}

// Check fails the test if today's names are not those of the list. With update
// it adds the new ones. It removes none, so a broken promise fails either way.
func (l List) Check(t testing.TB, today []string, update bool) {
	t.Helper()
	checkout, err := programs.Checkout()
	programs.Check(t, err)
	if len(today) == 0 {
		t.Fatalf("no names were found for %s", l.File)
	}
	shown := filepath.Join("testdata", "promised", l.File)
	gone, added, err := compare(filepath.Join(checkout, shown), today, update)
	programs.Check(t, err)
	if len(gone) > 0 {
		t.Errorf("this breaks the promise that %s. These lines of %s no longer hold; put the old names back, beside any new ones:\n%s",
			l.Promise, shown, strings.Join(gone, "\n"))
	}
	if len(added) > 0 && !update {
		t.Errorf("%s lacks these. To promise them, run `go test ./cmd/... ./e2e/compat -run Promised -update` and commit the list:\n%s",
			shown, strings.Join(added, "\n"))
	}
}

func compare(path string, today []string, update bool) (gone, added []string, err error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	listed := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	gone, added = without(listed, today), without(today, listed)
	if update {
		return gone, added, os.WriteFile(path, []byte(strings.Join(sorted(slices.Concat(listed, added)), "\n")+"\n"), 0o644)
	}
	return gone, added, nil
}

func without(names, others []string) []string {
	return slices.DeleteFunc(sorted(names), func(name string) bool { return slices.Contains(others, name) })
}

func sorted(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
