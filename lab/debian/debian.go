// Package debian builds the Debian root file systems of the lab's booted hosts,
// its node and its containers. It installs nothing on this machine.
package debian

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"mesh.internal/onboarding/lab/programs"
)

const suite = "bookworm"

// Root describes a root file system.
type Root struct {
	// Purpose completes "a Debian root for".
	Purpose string
	// Packages is a list with commas.
	Packages string
	// Customise is a shell command that gets the root as $1.
	Customise string
}

// Build returns the root's directory in the lab's cache. It is built once, in about a minute, and that needs root.
func (r Root) Build(ctx context.Context) (string, error) {
	cache, err := programs.CacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(suite + r.Packages + r.Customise))
	root := filepath.Join(cache, "debian", fmt.Sprintf("%x", sum[:4]))
	// A root has setuid programs, device files and directories that anybody may write to.
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(root), 0o700); err != nil {
		return "", err
	}
	return root, programs.Once(ctx, root, "building a Debian root for "+r.Purpose, func(draft string) error {
		if exec.CommandContext(ctx, "unshare", "--mount", "--pid", "--fork", "true").Run() != nil {
			return fmt.Errorf("%w: building a Debian root needs new mount and PID namespaces; run this as root, and in no container that withholds CAP_SYS_ADMIN", programs.ErrUnsupported)
		}
		mmdebstrap, err := findMmdebstrap(ctx, cache)
		if err != nil {
			return err
		}
		// mmdebstrap mounts this machine's /dev/shm in the draft. No mount may outlast a killed build,
		// or removing the draft would empty that directory.
		args := []string{"--mount", "--pid", "--fork", "--kill-child", "--mount-proc", mmdebstrap, "--variant=minbase", "--format=directory", "--include=" + r.Packages}
		if r.Customise != "" {
			args = append(args, "--customize-hook="+r.Customise)
		}
		_, err = programs.OutputWhileAlive(exec.CommandContext(ctx, "unshare", append(args, suite, draft)...))
		return err
	})
}

// findMmdebstrap takes the script out of its package if it is not installed. apt gets lists of its own for that.
func findMmdebstrap(ctx context.Context, cache string) (string, error) {
	installed, err := programs.Find(ctx, "mmdebstrap")
	if !errors.Is(err, programs.ErrMissing) {
		return installed, err
	}
	for _, needed := range []string{"apt-get", "perl"} {
		if _, lookErr := exec.LookPath(needed); lookErr != nil {
			return "", err
		}
	}
	dir := filepath.Join(cache, "mmdebstrap")
	return filepath.Join(dir, "usr/bin/mmdebstrap"), programs.Once(ctx, dir, "downloading mmdebstrap", func(draft string) error {
		if err := os.MkdirAll(filepath.Join(draft, "lists/partial"), 0o755); err != nil {
			return err
		}
		download := exec.CommandContext(ctx, "sh", "-ec", `echo '#clear APT::Update;' >no-hooks.conf
			set -- -c no-hooks.conf -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD"
			apt-get "$@" update || true # One unrelated source may be out of reach.
			apt-get "$@" download mmdebstrap
			dpkg-deb --extract mmdebstrap_*.deb .
			rm -rf lists ./*.bin`)
		download.Dir = draft
		_, err := programs.Output(download)
		return err
	})
}
