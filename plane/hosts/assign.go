package hosts

import (
	"cmp"
	"fmt"
	"slices"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/rollout"
)

// assignment is the sidecar that a host should run, and the one it does.
type assignment struct {
	// template is nil while the group's settings are invalid, and problem then says why.
	template          *boot.Template
	problem           string
	revision, account string
	choice            rollout.Choice
	inUse             registration.IstioSidecar
	status            registration.SidecarStatus
	// advice names what will not work as it does for a pod. It comes after a host's own warnings.
	warnings, advice []string
}

func (d *decider) assign() assignment {
	state, settings := d.Link.State, &d.Settings
	running, last := state.GetSidecar(), d.lastProven()
	a := assignment{template: settings.Template, problem: settings.Invalid,
		revision: cmp.Or(settings.Revision, last.ProvenRevision), account: boot.ServiceAccount(d.Group)}
	if asked := state.GetRevision(); asked != "" && asked != a.revision {
		a.warnings = append(a.warnings,
			fmt.Sprintf("the host asks for Istio revision %q, but runs its group's, which is %q; remove sidecar.istio.revision or relabel the group",
				asked, a.revision))
	}
	target := ""
	if current := a.template; current != nil {
		a.warnings, a.advice = append(a.warnings, current.DefaultsWarnings(running)...), slices.Concat(current.WaitingWarnings(running), current.Warnings)
		if skew := rollout.Skew(running.GetVersion(), current.MeshImage.Version); skew != "" {
			a.warnings = append(a.warnings, skew+", and Istio does not support that; move the group with a SidecarRollout")
		}
		a.template, a.choice = d.choose()
		target = a.template.Generation(a.choice.Release)
		if running.GetGeneration() == "" {
			last.ProvenRevision, last.ProvenServiceAccount = a.template.Revision(), a.template.ServiceAccount()
		}
	}
	a.status = sidecarStatus(last, running, target, a.revision, a.account)
	a.status.Problem = cmp.Or(a.status.Problem, a.choice.Problem)
	if turn := d.GroupState.TurnOf(d.Key.Name); turn.Kind == onboarding.TurnGeneration && turn.Change == target &&
		a.status.Rejected != target && (a.status.Running != target || a.status.OnTrial) {
		a.status.Permitted = target
	}
	if stopped := d.GroupState.Stopped; stopped != "" && target != "" && a.status.Running != "" && a.status.Running != target && a.status.Rejected != target {
		a.warnings = append(a.warnings, "the group's last change waits, since "+stopped)
	}
	a.inUse = registration.IstioSidecar{
		Version:  cmp.Or(running.GetVersion(), a.choice.Package.GetVersion(), "unknown"),
		Revision: eitherOf(running.GetRevision(), a.status.ProvenRevision, a.revision),
	}
	return a
}

// lastProven returns the revision and the service account that a host may keep, from whichever record has them.
func (d *decider) lastProven() registration.SidecarStatus {
	last, stored, running := d.status().Sidecar, d.Enrollment.Spec.Proven.In(d.Group), d.Link.State.GetSidecar()
	if last.ProvenRevision == "" {
		last.ProvenRevision, last.ProvenServiceAccount = stored.Revision, stored.ServiceAccount
	}
	// A new host gets its boot config before it has any record.
	if template := d.Settings.Proven; last.ProvenRevision == "" && template != nil {
		last.ProvenRevision, last.ProvenServiceAccount = template.Revision(), template.ServiceAccount()
	}
	// Either record may be behind the other, since the API server can refuse the writes of one alone.
	if !running.GetOnTrial() {
		last.ProvenRevision = eitherOf(running.GetRevision(), stored.Revision, last.ProvenRevision)
		last.ProvenServiceAccount = eitherOf(running.GetServiceAccount(), stored.ServiceAccount, last.ProvenServiceAccount)
		last.ProvenRevision = eitherOf(running.GetRevision(), stored.PermittedRevision, last.ProvenRevision)
		last.ProvenServiceAccount = eitherOf(running.GetServiceAccount(), stored.PermittedServiceAccount, last.ProvenServiceAccount)
	}
	return last
}

// proven returns what the enrollment must hold of a status.
func (d *decider) proven(status registration.SidecarStatus) onboarding.ProvenSidecar {
	proven := d.Enrollment.Spec.Proven.In(d.Group)
	proven.GroupUID, proven.Revision, proven.ServiceAccount = string(d.Group.UID), status.ProvenRevision, status.ProvenServiceAccount
	if status.Permitted != "" {
		proven.PermittedRevision, proven.PermittedServiceAccount = d.Settings.Revision, boot.ServiceAccount(d.Group)
	}
	if proven.PermittedRevision == proven.Revision && proven.PermittedServiceAccount == proven.ServiceAccount {
		proven.PermittedRevision, proven.PermittedServiceAccount = "", ""
	}
	return proven
}

// choose picks a host's settings and package. A new host has nothing to go back to, so it starts on what is proven.
func (d *decider) choose() (*boot.Template, rollout.Choice) {
	state, settings := d.Link.State, &d.Settings
	hasHistory := d.GroupState.Halt.Message != "" || d.GroupState.Proven.Inputs != ""
	pick := func(template *boot.Template) rollout.Choice {
		return settings.Plan.Choose(settings.Packages, template.Image, template.Revision(), state.GetArchitecture(), state.GetSidecar(), hasHistory)
	}
	if proven := settings.Proven; proven != nil && state.GetSidecar().GetGeneration() == "" && !proven.SameTrial(settings.Template) {
		if choice := pick(proven); choice.Problem == "" {
			return proven, choice
		}
	}
	return settings.Template, pick(settings.Template)
}

// permit returns the host's turn, if it has one to use. A new one is not given on the word of a cache.
func (d *decider) permit(status registration.SidecarStatus) *onboardingv1.Permit {
	turn := d.GroupState.TurnOf(d.Key.Name)
	ownChange := turn.Kind == onboarding.TurnOwnChange && turn.Change == status.OwnChange
	if !ownChange && status.Permitted == "" || !status.OnTrial && !d.sure(GroupState) {
		return nil
	}
	return d.Settings.Plan.Permit(turn)
}

// eitherOf returns the proven value if the host claims it, and otherwise the group's.
func eitherOf(claimed, proven, group string) string {
	if proven != "" && claimed == proven {
		return proven
	}
	return group
}

// sidecarStatus follows a host through a change. A host can keep a revision or
// a service account that the plane once gave it, but can claim no other.
func sidecarStatus(last registration.SidecarStatus, running *onboardingv1.SidecarState, target, revision, account string) registration.SidecarStatus {
	status := registration.SidecarStatus{
		Target: target, Running: running.GetGeneration(), OnTrial: running.GetOnTrial(),
		Staged: running.GetStaged(), Rejected: running.GetRejected(), Problem: running.GetProblem(),
		Postponed: running.GetPostponed(), OwnChange: running.GetOwnChange(), Probe: running.GetProbe(), ProbeProblem: running.GetProbeProblem(),
		Restart: running.GetRestart(), FailedRestart: running.GetFailedRestart(), RestartProblem: running.GetRestartProblem(),
		Overlaps: running.GetOverlaps(), WithdrawalReason: running.GetWithdrawalReason(),
		Draining: int32(running.GetDraining()), DrainingConnections: int32(running.GetDrainingConnections()), //nolint:gosec // The link has bounded them.
		ServiceAccount: eitherOf(running.GetServiceAccount(), last.ProvenServiceAccount, account),
		ProvenRevision: cmp.Or(last.ProvenRevision, revision), ProvenServiceAccount: cmp.Or(last.ProvenServiceAccount, account),
	}
	if !status.OnTrial && status.Running != "" {
		status.ProvenRevision = eitherOf(running.GetRevision(), last.ProvenRevision, revision)
		status.ProvenServiceAccount = status.ServiceAccount
	}
	return status
}

// Config is what a connected host must be sent.
type Config struct {
	// Revision is the one whose mesh roots it gets.
	Revision string
	// Accounts are the service accounts that it gets tokens for, and AccountInUse that of its sidecar.
	Accounts     []string
	AccountInUse string

	// template is nil if the host can have only the roots, and problem may then say why.
	template *boot.Template
	host     boot.Host
	problem  string
}

// Boot returns the boot config, less the mesh roots.
func (c *Config) Boot() *onboardingv1.BootConfig {
	if c.template == nil || c.host.Address == "" {
		return new(onboardingv1.BootConfig)
	}
	return c.template.For(c.host)
}

func (a assignment) config(host boot.Host, state *onboardingv1.HostState) *Config {
	host.Package, host.Release = a.choice.Package, a.choice.Release
	c := &Config{
		Revision: a.revision, Accounts: slices.Compact([]string{a.account, a.status.ProvenServiceAccount}), AccountInUse: a.status.ServiceAccount,
		template: a.template, host: host, problem: a.problem,
	}
	if c.template == nil {
		return c
	}
	// A host that is new, or new to its revision, waits for the right package.
	if a.choice.Problem != "" && a.choice.Package == nil && state.GetSidecar().GetRevision() != c.template.Revision() {
		c.template, c.problem = nil, a.choice.Problem
	} else if err := c.template.CheckLabels(host.Labels); err != nil {
		c.template, c.problem = nil, err.Error()
	}
	return c
}
