package versions

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"

	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/oneshot"
)

// maxComplaint holds the loader's first lines, and leaves room in a status message.
const maxComplaint = 512

// Try asks the sidecar's programs for their versions, as its account, to find out whether this
// host can run them at all. A proxyless host never starts Envoy, and so can leave it out.
func (s Sidecar) Try(ctx context.Context, withEnvoy bool) error {
	as, err := account.Lookup(account.Sidecar)
	if err == nil {
		err = try(ctx, as, s.PilotAgent, "version")
	}
	if err == nil && withEnvoy {
		err = try(ctx, as, s.Envoy, "--version")
	}
	if err != nil {
		return fmt.Errorf("sidecar %s cannot run on this host: %w", s.Version, err)
	}
	return nil
}

func try(ctx context.Context, as account.Account, program, argument string) error {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	name := filepath.Base(program)
	output, err := oneshot.Command{Path: program, Args: []string{name, argument}, Account: as, MaxOutput: maxComplaint}.Run(ctx)
	if err == nil {
		return nil
	}
	if start, ok := errors.AsType[*fs.PathError](err); ok {
		err = start.Err
	}
	fix := "offer a version that runs here"
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		err, fix = errors.New("no answer in time"), "check this host's load and its disk"
	case errors.Is(err, fs.ErrPermission):
		fix = "check that the sidecar's account can reach " + filepath.Dir(program) + ", and that noexec, fapolicyd or SELinux does not forbid it"
	case errors.Is(err, syscall.ENOEXEC):
		fix = "offer a package for this host's architecture"
	// The file is there, so what is missing is its loader.
	case errors.Is(err, fs.ErrNotExist), strings.Contains(output, "GLIBC_"):
		fix = "upgrade this host to an operating system with a newer glibc, or offer a version that runs here"
	}
	if output != "" {
		// The loader repeats its complaint for each symbol version, and a semicolon would pass for the start of the fix.
		first, _, _ := strings.Cut(strings.ReplaceAll(output, ";", ","), "\n")
		err = fmt.Errorf("%w: %q", err, first)
	}
	return fmt.Errorf("`%s %s` failed: %w; %s", name, argument, err, fix)
}
