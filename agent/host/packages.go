package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/agent/workload"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/versions"
)

const (
	inUseTask   = "package in use"
	offeredTask = "package on offer"
	pruneTask   = "prune"
)

// loseBinary has a package fetched again.
func (m *member) loseBinary(digest string) {
	if binary, known := m.binaries[digest]; known {
		binary.OnDisk = false
		m.binaries[digest] = binary
	}
}

// keepPackages gets the sidecar in use and the one on offer.
func (m *member) keepPackages() {
	if m.setup.Blocked != nil || m.workload.Stopped() {
		m.tasks.End(inUseTask, offeredTask)
		return
	}
	needs := m.workload.Packages()
	m.fetch(inUseTask, needs.InUse, needs.NeedsInUse, nil)
	m.fetch(offeredTask, needs.Offered, needs.NeedsOffered, &trial{withEnvoy: needs.OffersEnvoy})
}

// prunePackages removes the sidecars that no workload needs any more.
func (h *Host) prunePackages() {
	var keep []*onboardingv1.Package
	var digests []string
	unchanging := false
	for _, m := range h.members {
		// A state that cannot be read or written may name any package.
		if m.setup.Blocked != nil && m.setup.stored != nil || m.saveErr() != nil {
			return
		}
		needs := m.workload.Packages()
		unchanging = unchanging || needs.Unchanging && m.setup.Blocked == nil && !m.workload.Stopped()
		keep = append(keep, needs.InUse, needs.Before, needs.Offered)
		digests = append(digests, needs.InUse.GetSha256(), needs.Before.GetSha256(), needs.Offered.GetSha256())
	}
	if !unchanging {
		return
	}
	h.tasks.Keep(pruneTask, fmt.Sprintf("%q", digests), func(_ context.Context, post task.Post) {
		if err := h.versions.Prune(keep...); err != nil {
			h.options.Log.Warn("cannot remove old sidecars", "error", err)
		}
		post(func() {
			for _, m := range h.members {
				maps.DeleteFunc(m.binaries, func(digest string, _ workload.Binary) bool { return !slices.Contains(digests, digest) })
			}
		})
	})
}

// trial is how to try a sidecar that the host has never run.
type trial struct{ withEnvoy bool }

func (m *member) fetch(name string, pkg *onboardingv1.Package, wanted bool, try *trial) {
	digest := pkg.GetSha256()
	if m.binaries[digest].OnDisk || !wanted {
		m.tasks.End(name)
		return
	}
	source := packageSource{store: m.host.versions, installRoot: m.setup.Settings.Agent.Sidecar.InstallRoot, client: m.link.client}
	m.tasks.Keep(name, fmt.Sprint(digest, m.link.clients, try), func(ctx context.Context, post task.Post) {
		task.Retry(ctx, 15*time.Second, func() error {
			binary, err := source.get(ctx, pkg)
			if err == nil && try != nil {
				err = binary.Try(ctx, try.withEnvoy)
			}
			outcome := workload.Binary{Sidecar: binary, OnDisk: err == nil}
			if err != nil {
				outcome.Problem = err.Error()
			}
			post(func() { m.binaries[digest] = outcome })
			if errors.Is(err, versions.ErrBadPackage) {
				return nil
			}
			return err
		})
	})
}

// packageSource is every place that a sidecar can come from.
type packageSource struct {
	store       *versions.Store
	installRoot string
	client      *link.Client
}

func (s packageSource) get(ctx context.Context, pkg *onboardingv1.Package) (versions.Sidecar, error) {
	if binary, found := s.store.Lookup(pkg); found {
		return binary, nil
	}
	installed, err := versions.Installed(ctx, s.installRoot)
	switch {
	case pkg == nil && errors.Is(err, versions.ErrNotInstalled):
		return installed, fmt.Errorf("the plane offers no sidecar, and %w; give the plane a source of sidecars, or install that package",
			versions.ErrNotInstalled)
	case pkg == nil, err == nil && installed.Version == pkg.GetVersion():
		return installed, err
	case s.client == nil:
		return versions.Sidecar{}, errors.New("the sidecar cannot be downloaded until the host's key is stored")
	}
	// Unpacking is by far the most memory that the agent ever uses.
	defer debug.FreeOSMemory()
	return s.store.Install(ctx, pkg, func(ctx context.Context, offset int64) (io.ReadCloser, error) {
		return s.client.Download(ctx, pkg.GetSha256(), offset)
	})
}
