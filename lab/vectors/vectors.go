// Package vectors finds documents that real clouds signed. Their licences
// differ, so they are kept beside the checkout and not in it.
package vectors

import (
	"os"
	"path/filepath"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

// Path returns a document's. Without the folder it skips the test, even under
// CI=true, as nothing can fetch it.
func Path(t testing.TB, name string) string {
	t.Helper()
	checkout, err := programs.Checkout()
	programs.Check(t, err)
	dir := filepath.Join(checkout, "..", "shared", "vectors")
	if _, err := os.Stat(dir); err != nil {
		t.Skipf("the recorded cloud documents are not at %s", dir)
	}
	return filepath.Join(dir, name)
}
