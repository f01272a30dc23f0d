package bootfiles

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/netns"
)

// The layout below the state directory. The agent writes only into directories
// that it owns, so the sidecar cannot steer a write with a link.
const (
	workDir   = "sidecar"
	rootsFile = "sidecar/roots.pem"
	tokenFile = "sidecar/var/run/secrets/tokens/istio-token" //nolint:gosec // A path.
	// Envoy's roots, which pilot-agent watches. Without Envoy this file deadlocks it.
	workloadRootsFile = "sidecar/etc/certs/root-cert.pem"
	annotationsFile   = "sidecar/etc/istio/pod/annotations"
	// The sidecar's unit shows this file's directory at the absolute path that Istio fixes.
	revocationFile = "sidecar/crl/ca-crl.pem"
	// The sidecar's own.
	certsDir = "sidecar/certs"
	proxyDir = "sidecar/proxy"
	sdsDir   = "sidecar/var/run/secrets/workload-spiffe-uds"
	// What a proxyless application reads.
	appDir    = "app"
	appXDSDir = "app/xds"

	bootstrapName = "grpc-bootstrap.json"
	chainName     = "cert-chain.pem"
	keyName       = "key.pem"
	rootsName     = "root-cert.pem"

	// maxSocketPath is the kernel's limit.
	maxSocketPath = 107
)

// Files is one host's boot files.
type Files struct {
	// stateDir holds the files of slot 0, and dir those of this sidecar's slot.
	stateDir, dir string
	local         Local
	account       account.Account
	network       netns.Namespace
}

// New returns the files in a state directory, for a sidecar that runs as an account.
func New(stateDir string, local Local, sidecar account.Account) Files {
	return Files{stateDir: stateDir, dir: stateDir, local: local, account: sidecar}
}

// InNetwork returns the files of a sidecar that runs in a workload's network namespace.
func (f Files) InNetwork(network netns.Namespace) Files {
	f.network = network
	return f
}

func (f Files) path(names ...string) string {
	return filepath.Join(append([]string{f.dir}, names...)...)
}

// configPath holds pilot-agent's xDS socket, which a proxyless application must reach.
func (f Files) configPath(mode onboardingv1.Mode) string {
	if mode == onboardingv1.Mode_MODE_PROXYLESS {
		return f.path(appXDSDir)
	}
	return f.path(proxyDir)
}

// applicationGID returns the group that may read a proxyless application's files.
func (f Files) applicationGID() (uint32, error) {
	if f.local.ApplicationGroup == "" {
		return f.account.GID, nil
	}
	id := f.local.ApplicationGroup
	if group, err := user.LookupGroup(id); err == nil {
		id = group.Gid
	}
	gid, err := strconv.ParseUint(id, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("sidecar.applicationGroup is %q, but the host has no such group; create it, or give its number", id)
	}
	return uint32(gid), nil
}

// CheckSocket says so if the path of the sidecar's socket would be too long.
func (f Files) CheckSocket(mode onboardingv1.Mode) error {
	if socket := filepath.Join(f.configPath(mode), "XDS"); len(socket) > maxSocketPath {
		return fmt.Errorf("%s is too long for a socket; choose a shorter --state-dir", socket)
	}
	return nil
}

// Prepare lays out the directories, and removes what a sidecar of a boot config must not find at its start.
func (f Files) Prepare(config *onboardingv1.BootConfig) error {
	mode := config.GetSidecar().GetMode()
	app, err := f.applicationGID()
	if err = cmp.Or(f.CheckSocket(mode), err); err != nil {
		return err
	}
	agent, own := account.Account{UID: uint32(os.Geteuid()), GID: f.account.GID}, f.account //nolint:gosec // Ids are 32 bits.
	type directory struct {
		name  string
		owner account.Account
		mode  fs.FileMode
	}
	var top []directory
	if f.dir != f.stateDir {
		top = []directory{{".", agent, 0o750}}
	}
	for _, dir := range append(top, []directory{
		{workDir, agent, 0o750}, {filepath.Dir(revocationFile), agent, 0o750}, {"sidecar/etc", agent, 0o750}, {"sidecar/etc/certs", agent, 0o750},
		{"sidecar/etc/istio", agent, 0o750}, {filepath.Dir(annotationsFile), agent, 0o750},
		{"sidecar/var", agent, 0o750}, {"sidecar/var/run", agent, 0o750}, {"sidecar/var/run/secrets", agent, 0o750}, {filepath.Dir(tokenFile), agent, 0o750},
		{certsDir, own, 0o700}, {proxyDir, own, 0o700}, {sdsDir, own, 0o700},
		{appDir, agent, 0o755}, {appXDSDir, account.Account{UID: own.UID, GID: app}, 0o750},
	}...) {
		path := f.path(dir.name)
		if err := os.Mkdir(path, dir.mode); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := setOwner(path, dir.owner, dir.mode); err != nil {
			return err
		}
	}
	stale := []string{f.path(workloadRootsFile)}
	if mode != onboardingv1.Mode_MODE_PROXYLESS {
		stale = []string{f.path(appDir, bootstrapName), f.path(appDir, keyName), f.path(appDir, chainName)}
	}
	f.inheritCertificate(config)
	// An unexpired certificate wins over the token, even one for another identity or from a retired root.
	if _, err := f.Certificate(config); err != nil {
		stale = append(stale, f.path(certsDir, keyName), f.path(certsDir, chainName))
	}
	for _, path := range stale {
		if _, err := os.Lstat(path); err == nil {
			if err := os.RemoveAll(path); err != nil {
				return err
			}
		}
	}
	return f.network.Do(func() error {
		return f.write(annotationsFile, annotations(config.GetSidecar().GetAddress(), f.local.Address), f.account.GID)
	})
}

// Supply writes the roots and the token, which a running sidecar takes up. An empty token is left as it is.
func (f Files) Supply(config *onboardingv1.BootConfig, token string) error {
	err := f.write(rootsFile, config.GetMeshRoots(), f.account.GID)
	if token != "" {
		err = errors.Join(err, f.write(tokenFile, []byte(token), f.account.GID))
	}
	if config.GetSidecar().GetMode() != onboardingv1.Mode_MODE_PROXYLESS {
		return errors.Join(err, f.write(workloadRootsFile, config.GetMeshRoots(), f.account.GID), f.InSlot(0).supplyRevocations(config.GetRevocationList()))
	}
	app, groupErr := f.applicationGID()
	if groupErr != nil {
		return groupErr
	}
	return errors.Join(err, f.write(filepath.Join(appDir, rootsName), config.GetMeshRoots(), app))
}

// supplyRevocations leaves no file for no list: with an empty one, Envoy would refuse its roots.
func (f Files) supplyRevocations(list []byte) error {
	dir := f.path(filepath.Dir(revocationFile))
	if _, err := os.Lstat(dir); err != nil {
		// An earlier agent started this sidecar, which would not see the list.
		return nil //nolint:nilerr // The next start makes the directory.
	}
	if len(list) > 0 {
		return f.write(revocationFile, list, f.account.GID)
	}
	if _, err := os.Lstat(f.path(revocationFile)); err == nil {
		return os.Remove(f.path(revocationFile))
	}
	return nil
}

// Erase removes every file, and with them the host's certificate.
func Erase(stateDir string) error {
	errs := []error{os.RemoveAll(filepath.Join(stateDir, workDir)), os.RemoveAll(filepath.Join(stateDir, appDir))}
	for slot := uint8(1); slot < Slots; slot++ {
		errs = append(errs, os.RemoveAll(SlotDir(stateDir, slot)))
	}
	return errors.Join(errs...)
}

// write replaces a file that a group may read, unless it is right already. It
// does not sync, since every file is checked again before a start.
func (f Files) write(name string, data []byte, gid uint32) error {
	path, owner := f.path(name), account.Account{UID: uint32(os.Geteuid()), GID: gid} //nolint:gosec // Ids are 32 bits.
	if have, err := os.ReadFile(path); err == nil && bytes.Equal(have, data) {
		return setOwner(path, owner, 0o640)
	}
	draft := path + ".draft"
	err := os.WriteFile(draft, data, 0o600)
	if err == nil {
		err = setOwner(draft, owner, 0o640)
	}
	if err == nil {
		return os.Rename(draft, path)
	}
	_ = os.Remove(draft)
	return err
}

// setOwner changes only what differs, so that a read-only disk is no fault while all is in place.
func setOwner(path string, owner account.Account, mode fs.FileMode) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid == owner.UID && stat.Gid == owner.GID && info.Mode().Perm() == mode {
		return nil
	}
	return errors.Join(os.Lchown(path, int(owner.UID), int(owner.GID)), os.Chmod(path, mode))
}
