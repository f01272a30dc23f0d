package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"time"

	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/link"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/versions"
)

// tendPackages gets the sidecar in use and the one on offer, and removes those that are no longer needed.
func (s *session) tendPackages() {
	if s.Blocked != nil || s.out() {
		s.tasks.end("package in use", "package on offer", "prune")
		return
	}
	if s.sidecar.store == nil {
		s.sidecar.store, s.sidecar.binaries = versions.NewStore(s.Dir.Versions()), map[string]versions.Sidecar{}
	}
	inUse, before := s.boot.Active.Sidecar().GetPackage(), s.boot.Previous.Sidecar().GetPackage()
	offered, wanted := s.machine.Wanted(s.facts)
	s.fetch("package in use", inUse, s.boot.Active != nil)
	s.fetch("package on offer", offered, wanted && (s.boot.Active == nil || offered.GetSha256() != inUse.GetSha256()))
	if store := s.sidecar.store; s.facts.Offer != nil && s.facts.Run.Ready() && s.saveErr == nil && s.boot.Trial == nil && s.machine.Staged == "" {
		keep := []*onboardingv1.Package{inUse, before, offered}
		s.tasks.keep("prune", fmt.Sprint(inUse.GetSha256(), before.GetSha256(), offered.GetSha256()), func(_ context.Context, post post) {
			if err := store.Prune(keep...); err != nil {
				s.Log.Warn("cannot remove old sidecars", "error", err)
			}
			post(func() { s.forgetBinaries(keep) })
		})
	}
}

func (s *session) forgetBinaries(keep []*onboardingv1.Package) {
	kept := map[string]bool{}
	for _, pkg := range keep {
		kept[pkg.GetSha256()] = true
	}
	for digest := range s.facts.Binaries {
		if !kept[digest] {
			delete(s.facts.Binaries, digest)
			delete(s.sidecar.binaries, digest)
		}
	}
}

func (s *session) fetch(task string, pkg *onboardingv1.Package, wanted bool) {
	digest := pkg.GetSha256()
	if _, have := s.sidecar.binaries[digest]; have || !wanted {
		s.tasks.end(task)
		return
	}
	shelf := shelf{store: s.sidecar.store, installRoot: s.Settings.Agent.Sidecar.InstallRoot, client: s.plane.client}
	s.tasks.keep(task, fmt.Sprintf("%s %p", digest, shelf.client), func(ctx context.Context, post post) {
		retry(ctx, 15*time.Second, func() error {
			binary, err := shelf.get(ctx, pkg)
			post(func() {
				s.facts.Binaries[digest] = lifecycle.Binary{Version: binary.Version, Problem: text(err)}
				if err == nil {
					s.sidecar.binaries[digest] = binary
				}
			})
			if errors.Is(err, versions.ErrBadPackage) {
				return nil
			}
			return err
		})
	})
}

// shelf is every place that a sidecar can come from.
type shelf struct {
	store       *versions.Store
	installRoot string
	client      *link.Client
}

func (s shelf) get(ctx context.Context, pkg *onboardingv1.Package) (versions.Sidecar, error) {
	if binary, found := s.store.Lookup(pkg); found {
		return binary, nil
	}
	installed, err := versions.Installed(ctx, s.installRoot)
	switch {
	case pkg == nil && errors.Is(err, versions.ErrNotInstalled):
		return installed, fmt.Errorf("the plane offers no sidecar, and %w; give the plane a source of sidecars, or install that package", versions.ErrNotInstalled)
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

// text is an error's message, or nothing.
func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
