package programs

import (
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

// Check ends a test whose set-up failed, as Unavailable if this machine lacks something.
func Check(t testing.TB, err error) {
	t.Helper()
	if IsUnavailable(err) {
		Unavailable(t, err.Error())
	}
	if err != nil {
		t.Fatal(err)
	}
}

// NeedLab skips a test under -short, which is how `make unit` leaves out the tests that run other programs.
func NeedLab(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("this needs the lab; `make test` runs it")
	}
}

// Need is Find for a test.
func Need(t testing.TB, name string) string {
	t.Helper()
	NeedLab(t)
	path, err := Find(t.Context(), name)
	Check(t, err)
	return path
}

// NeedRoot ends a test that is not run as root, as Unavailable.
func NeedRoot(t testing.TB, purpose string) {
	t.Helper()
	NeedLab(t)
	if os.Geteuid() != 0 {
		Unavailable(t, "root is needed to "+purpose)
	}
}
