// Package released checks out and builds the last released commit, for the
// tests of what a release promises.
package released

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"mesh.internal/onboarding/lab/programs"
)

// Commit is the last release.
const Commit = "7e6b0aa"

// Source returns a checkout of the release, in the lab's cache.
func Source(ctx context.Context) (string, error) {
	checkout, err := programs.Checkout()
	if err != nil {
		return "", err
	}
	cache, err := programs.CacheDir()
	if err != nil {
		return "", err
	}
	source := filepath.Join(cache, "released", Commit, "source")
	return source, programs.Once(ctx, source, "checking out the released commit", func(draft string) error {
		git, err := programs.Find(ctx, "git")
		if err != nil {
			return err
		}
		if exec.CommandContext(ctx, git, "-C", checkout, "cat-file", "-e", Commit+"^{commit}").Run() != nil {
			return fmt.Errorf("the released commit %s is %w; use a git clone with the whole history (git fetch --unshallow)", Commit, programs.ErrMissing)
		}
		if _, err := programs.Output(exec.CommandContext(ctx, git, "clone", "--quiet", "--no-checkout", checkout, draft)); err != nil {
			return err
		}
		_, err = programs.Output(exec.CommandContext(ctx, git, "-C", draft, "checkout", "--quiet", Commit))
		return err
	})
}

// Release holds the paths of what the release's own Makefile builds for this machine.
type Release struct {
	Source       string
	Agent, Plane string
	// Packages is the directory of the agent's deb and rpm.
	Packages string
}

// Build builds the release, once.
func Build(ctx context.Context) (Release, error) {
	source, err := Source(ctx)
	if err != nil {
		return Release{}, err
	}
	dir := filepath.Join(filepath.Dir(source), "built")
	release := Release{
		Source: source, Agent: filepath.Join(dir, "onboarding-agent"), Plane: filepath.Join(dir, "onboarding-plane"),
		Packages: filepath.Join(dir, "packages"),
	}
	return release, programs.Once(ctx, dir, "building the released commit", func(draft string) error {
		if err := programs.Make(ctx, source, "build", "packages", "ARCHES="+runtime.GOARCH, "VERSION="+Commit, "DIST=dist"); err != nil {
			return err
		}
		if err := os.Rename(filepath.Join(source, "bin"), draft); err != nil {
			return err
		}
		return os.Rename(filepath.Join(source, "dist"), filepath.Join(draft, "packages"))
	})
}
