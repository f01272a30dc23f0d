package packages

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync/atomic"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/wait"

	"mesh.internal/onboarding/api/agentpackage"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Agents holds the releases of the agent that the plane offers. It checks no signature: the plane has no key, and hosts take its word for nothing.
type Agents struct {
	// dirs each hold one release, or directories that do. Of two packages with one name, the first counts.
	dirs []string
	log  *slog.Logger

	offered atomic.Pointer[map[agentpackage.Name]agentFile]
}

type agentFile struct {
	path    string
	info    fs.FileInfo
	release *onboardingv1.AgentRelease
	// problem says why the file is not offered.
	problem string
}

// NewAgents reads the image's directory of packages and the operator's directory of releases. Either may be empty.
func NewAgents(packageDir, releaseDir string, log *slog.Logger) (*Agents, error) {
	if _, err := os.ReadDir(releaseDir); releaseDir != "" && err != nil {
		return nil, fmt.Errorf("cannot read --agent-release-dir: %w", err)
	}
	a := &Agents{dirs: []string{packageDir, releaseDir}, log: log}
	a.offered.Store(&map[agentpackage.Name]agentFile{})
	a.scan()
	return a, nil
}

// Run watches the directories until ctx ends, and calls changed when Find may have a new answer.
func (a *Agents) Run(ctx context.Context, changed func()) {
	wait.UntilWithContext(ctx, func(context.Context) {
		if a.scan() {
			changed()
		}
	}, scanInterval)
}

func (a *Agents) scan() (changed bool) {
	last, next := *a.offered.Load(), map[agentpackage.Name]agentFile{}
	for _, dir := range a.dirs {
		if dir == "" {
			continue
		}
		// A name with a dot first is a Kubernetes volume's own, or a copy under way.
		for _, pattern := range []string{"onboarding-agent_*", "[^.]*/onboarding-agent_*"} {
			paths, _ := fs.Glob(os.DirFS(dir), pattern)
			for _, path := range paths {
				name, err := agentpackage.Parse(filepath.Base(path))
				if _, taken := next[name]; err == nil && !taken {
					next[name] = a.examine(filepath.Join(dir, path), last[name])
				}
			}
		}
	}
	a.offered.Store(&next)
	return !maps.EqualFunc(last, next, func(x, y agentFile) bool { return proto.Equal(x.release, y.release) })
}

func (a *Agents) examine(path string, last agentFile) agentFile {
	f, err := readAgentFile(path, last)
	if err != nil {
		f = agentFile{problem: err.Error()}
	}
	if f.problem != "" && f.problem != last.problem {
		a.log.Warn("a package of the agent is not offered", "file", path, "error", err)
	}
	return f
}

func readAgentFile(path string, last agentFile) (agentFile, error) {
	info, err := os.Stat(path)
	if err != nil {
		return agentFile{}, err
	}
	if !info.Mode().IsRegular() || info.Size() > agentpackage.MaxSize {
		return agentFile{}, fmt.Errorf("it is not a regular file of at most %d MiB", agentpackage.MaxSize>>20)
	}
	release := &onboardingv1.AgentRelease{Sha256: last.release.GetSha256(), Size: info.Size()}
	var errs [4]error
	if !unchanged(last.info, info) {
		release.Sha256, errs[0] = digestOf(path)
	}
	release.Checksums, errs[1] = readBeside(path, agentpackage.ChecksumsFile)
	release.Signature, errs[2] = readBeside(path, agentpackage.SignatureFile)
	release.Key, errs[3] = readBeside(path, agentpackage.KeyFile)
	return agentFile{path: path, info: info, release: release}, errors.Join(errs[:]...)
}

func digestOf(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	digest := sha256.New()
	_, err = io.Copy(digest, file)
	return hex.EncodeToString(digest.Sum(nil)), err
}

// readBeside returns nothing for a file that is missing, so that the hosts can say what the release lacks.
func readBeside(pkg, name string) ([]byte, error) {
	path := filepath.Join(filepath.Dir(pkg), name)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err == nil && (!info.Mode().IsRegular() || info.Size() > agentpackage.MaxTextSize):
		return nil, fmt.Errorf("%s is not a regular file of at most %d KiB", path, agentpackage.MaxTextSize>>10)
	}
	return os.ReadFile(path)
}

// Find returns the release of a package, or nil. It must not be changed.
func (a *Agents) Find(name agentpackage.Name) *onboardingv1.AgentRelease {
	return (*a.offered.Load())[name].release
}

// Open opens the package with a digest.
func (a *Agents) Open(sha256 string) (*os.File, error) {
	for _, f := range *a.offered.Load() {
		if f.release != nil && f.release.GetSha256() == sha256 {
			return os.Open(f.path)
		}
	}
	return nil, ErrNotFound
}
