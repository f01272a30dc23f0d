package host

import (
	"cmp"
	"reflect"

	"mesh.internal/onboarding/agent/state"
)

// savedState is what was last stored, and why what is newer is not.
type savedState struct {
	identity state.Identity
	boot     state.Boot
	err      error
	// diskErr says why a write would fail.
	diskErr error
}

// save stores what has changed. A failure stops nothing that is running, and is tried again at each turn.
func (h *Host) save() {
	if h.setup.Blocked != nil || h.exit.left {
		return
	}
	var identityErr, bootErr error
	if !reflect.DeepEqual(h.identity, h.saved.identity) {
		if identityErr = h.options.Dir.SaveIdentity(h.identity); identityErr == nil {
			h.saved.identity = h.identity
		}
	}
	boot := h.workload.Boot()
	boot.Group, boot.HostsFile = h.setup.Settings.Onboarding.Group, h.names.file
	if worthSaving(boot, h.saved.boot) {
		if bootErr = h.options.Dir.SaveBoot(boot); bootErr == nil {
			h.saved.boot = boot
		}
	}
	h.saved.err = cmp.Or(identityErr, bootErr)
}

// worthSaving spares a first join the writes of its group and its tokens, which are of no use without a sidecar.
func worthSaving(now, saved state.Boot) bool {
	now.Group = saved.Group
	if now.Active == nil && saved.Tokens == nil {
		now.Tokens = nil
	}
	return !reflect.DeepEqual(now, saved)
}
