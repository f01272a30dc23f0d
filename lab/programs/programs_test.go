package programs_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

func TestOnceCreatesOnceAndKeepsNoFailure(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cache", "entry")
	broken := errors.New("cut short")
	err := programs.Once(t.Context(), path, "testing", func(draft string) error {
		return errors.Join(os.WriteFile(draft, []byte("half"), 0o600), broken)
	})
	if !errors.Is(err, broken) {
		t.Fatalf("got %v, want %v", err, broken)
	}

	var (
		calls   atomic.Int32
		callers sync.WaitGroup
	)
	for range 5 {
		callers.Go(func() {
			err := programs.Once(t.Context(), path, "testing", func(draft string) error {
				calls.Add(1)
				return os.WriteFile(draft, []byte("whole"), 0o600)
			})
			if got, _ := os.ReadFile(path); err != nil || string(got) != "whole" {
				t.Errorf("got %q, %v; want the whole entry", got, err)
			}
		})
	}
	callers.Wait()
	if calls.Load() != 1 {
		t.Errorf("the entry was created %d times", calls.Load())
	}
}

func TestFindLooksInOrder(t *testing.T) {
	install := func() (dir, path string) {
		dir = t.TempDir()
		path = filepath.Join(dir, "kube-apiserver")
		programs.Check(t, os.WriteFile(path, nil, 0o755))
		return dir, path
	}
	t.Setenv("ONBOARDING_LAB_CACHE", t.TempDir())
	for _, name := range []string{"PATH", "KUBEBUILDER_ASSETS", "ONBOARDING_LAB_KUBE_APISERVER"} {
		t.Setenv(name, "")
	}
	if _, err := programs.Find(t.Context(), "kube-apiserver"); !errors.Is(err, programs.ErrMissing) || !strings.Contains(err.Error(), "install micromamba") {
		t.Errorf("with nothing installed: got %v, want ErrMissing and the remedy", err)
	}
	for _, name := range []string{"PATH", "KUBEBUILDER_ASSETS", "ONBOARDING_LAB_KUBE_APISERVER"} {
		value, want := install()
		if strings.HasPrefix(name, "ONBOARDING") {
			value = want
		}
		t.Setenv(name, value)
		if got, err := programs.Find(t.Context(), "kube-apiserver"); got != want {
			t.Errorf("with %s set: got %q, %v; want %q", name, got, err, want)
		}
	}
}
