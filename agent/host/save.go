package host

import (
	"cmp"
	"reflect"

	"mesh.internal/onboarding/agent/state"
)

// savedHost is what was last stored of the host, and why what is newer is not.
type savedHost struct {
	identity state.Identity
	err      error
	// diskErr says why a write would fail.
	diskErr error
}

// savedMember is the same for one member.
type savedMember struct {
	enrollment *state.Enrollment
	workload   *state.Workload
	boot       state.Boot
	err        error
}

// save stores what has changed. A failure stops nothing that is running, and is tried again at each turn.
func (m *member) save() {
	if m.exit.left || !m.keepsNetwork() && m.setup.Blocked != nil {
		return
	}
	h := m.host
	var workloadErr, bootErr error
	if m.stored == nil {
		h.identity.Enrollment = m.enrollment
		h.saveIdentity()
		m.saved.enrollment = h.saved.identity.Enrollment
	} else {
		workloadErr = m.saveWorkload()
		h.saveIdentity()
	}
	boot := m.workload.Boot()
	boot.Group, boot.HostsFile = m.setup.Settings.Onboarding.Group, m.names.file
	if worthSaving(boot, m.saved.boot) {
		bootErr = m.dir.SaveBoot(boot)
		if bootErr == nil {
			m.saved.boot = boot
		}
	}
	m.saved.err = cmp.Or(workloadErr, bootErr)
}

func (m *member) saveWorkload() error {
	m.stored.Enrollment = m.enrollment
	if reflect.DeepEqual(m.stored, m.saved.workload) {
		return nil
	}
	err := m.host.options.Dir.SaveWorkload(m.setup.Name, *m.stored)
	if err == nil {
		m.saved.workload, m.saved.enrollment = new(*m.stored), m.enrollment
	}
	return err
}

func (h *Host) saveIdentity() {
	h.saved.err = nil
	if !reflect.DeepEqual(h.identity, h.saved.identity) {
		h.saved.err = h.options.Dir.SaveIdentity(h.identity)
		if h.saved.err == nil {
			h.saved.identity = h.identity
		}
	}
}

// saveErr says why the last write failed.
func (m *member) saveErr() error { return cmp.Or(m.host.saved.err, m.saved.err) }

// diskProblem says why the state could not be stored now.
func (m *member) diskProblem() error { return cmp.Or(m.saveErr(), m.host.saved.diskErr) }

// worthSaving spares a first join the writes of its group and its tokens, which are of no use without a sidecar.
func worthSaving(now, saved state.Boot) bool {
	now.Group = saved.Group
	if now.Active == nil && saved.Tokens == nil {
		now.Tokens = nil
	}
	return !reflect.DeepEqual(now, saved)
}
