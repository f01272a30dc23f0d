// Package account finds the unprivileged Unix accounts under which the agent
// runs other programs.
package account

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
)

// The accounts that the packages create.
const (
	Sidecar = "istio-proxy"
	Plugin  = "onboarding-agent"
	Probe   = "onboarding-probe"
)

// SidecarOf returns the name of the account of a workload's sidecar, or for "" that of a whole host's.
func SidecarOf(workload string) string {
	if workload == "" {
		return Sidecar
	}
	return Sidecar + "-" + workload
}

// ProbeOf is SidecarOf for exec probes. With one account, a workload's probe could steer another's.
func ProbeOf(workload string) string {
	if workload == "" {
		return Probe
	}
	return "istio-probe-" + workload
}

// Exist reports whether a workload has its accounts.
func Exist(workload string) bool {
	_, sidecarErr := user.Lookup(SidecarOf(workload))
	_, probeErr := user.Lookup(ProbeOf(workload))
	return sidecarErr == nil && probeErr == nil
}

// Create makes the accounts that a workload lacks.
func Create(ctx context.Context, workload string) error {
	for _, name := range []string{SidecarOf(workload), ProbeOf(workload)} {
		if _, err := user.Lookup(name); err == nil {
			continue
		}
		add := exec.CommandContext(ctx, "useradd", "--system", "--user-group", "--home-dir",
			"/nonexistent", "--no-create-home", "--shell", "/sbin/nologin", name)
		if out, err := add.CombinedOutput(); err != nil {
			return fmt.Errorf("cannot create account %s: %w: %.300s", name, err, bytes.TrimSpace(out))
		}
	}
	return nil
}

// nobody is the kernel's overflow id, which needs no entry in /etc/passwd.
const nobody = 65534

// Account is a user and its primary group.
type Account struct {
	UID, GID uint32
}

// Lookup returns the named account, or nobody if there is none. An agent
// that cannot change user gets its own account.
func Lookup(name string) (Account, error) {
	if !changesUser() {
		return Account{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}, nil //nolint:gosec // Ids are 32 bits.
	}
	found, err := user.Lookup(name)
	if _, missing := errors.AsType[user.UnknownUserError](err); missing {
		return Account{UID: nobody, GID: nobody}, nil
	}
	if err != nil {
		return Account{}, fmt.Errorf("cannot look up account %s: %w", name, err)
	}
	uid, uidErr := strconv.ParseUint(found.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(found.Gid, 10, 32)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return Account{}, fmt.Errorf("cannot read the ids of account %s: %w", name, err)
	}
	if uid == 0 || gid == 0 {
		return Account{}, fmt.Errorf("account %s has root's user or group id; give it ids of its own", name)
	}
	return Account{UID: uint32(uid), GID: uint32(gid)}, nil
}

// Credential makes a child run as the account, with no other groups. It is
// nil when the agent cannot change user.
func (a Account) Credential() *syscall.Credential {
	if !changesUser() {
		return nil
	}
	return &syscall.Credential{Uid: a.UID, Gid: a.GID}
}
