package programs

import (
	"errors"
	"os"
	"testing"
)

// Unavailable skips a test that this machine cannot run. Under CI=true, where
// every test must run, it fails the test instead.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// Check ends a test whose set-up failed, as Unavailable if a program is missing.
func Check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrMissing) {
		Unavailable(t, err.Error())
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Need is Find for a test.
func Need(t testing.TB, name string) string {
	t.Helper()
	path, err := Find(t.Context(), name)
	Check(t, err)
	return path
}

// NeedRoot ends a test that is not run as root, as Unavailable.
func NeedRoot(t testing.TB, purpose string) {
	t.Helper()
	if os.Geteuid() != 0 {
		Unavailable(t, "root is needed to "+purpose)
	}
}
