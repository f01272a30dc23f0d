package host

import (
	"cmp"
	"context"
	"log/slog"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	"mesh.internal/onboarding/agent/workload"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/runner"
)

// member is the host's side of one workload, which may be the whole host: its enrollment, its stream of the link, its names and its network.
type member struct {
	host    *Host
	setup   Setup
	dir     state.Dir
	account account.Account
	loop    *task.Loop
	tasks   *task.Set

	workload *workload.Workload
	// enrollment is nil until the plane has first welcomed it.
	enrollment *state.Enrollment
	// stored is nil for a whole host, and for a workload that has never had good settings. Its lists are replaced, and never changed.
	stored *state.Workload
	// binaries holds the outcome of getting each package, by its digest.
	binaries map[string]workload.Binary

	link    linkState
	names   namesState
	network networkState
	saved   savedMember
	exit    memberExit
}

func (h *Host) newMember(ctx context.Context, setup Setup) (*member, error) {
	m := &member{
		host: h, setup: h.withObstacles(setup), dir: h.options.Dir.Of(setup.Name), loop: h.loop.Child(), enrollment: setup.Identity.Enrollment,
		binaries: map[string]workload.Binary{}, names: namesState{file: setup.boot.HostsFile},
		saved: savedMember{enrollment: setup.Identity.Enrollment, workload: setup.stored, boot: setup.boot},
	}
	m.tasks, m.stored = m.loop.NewSet(), h.recordOf(setup)
	var err error
	if m.account, err = account.Lookup(account.SidecarOf(setup.Name)); err != nil {
		return nil, err
	}
	var running []uint8
	runners := m.newRunners()
	for slot := range uint8(bootfiles.Slots) {
		if alive, err := runners[slot].Running(ctx); err != nil {
			return nil, err
		} else if alive {
			running = append(running, slot)
		}
	}
	if m.setup.Blocked == nil && setup.bootDamaged {
		if err := m.dir.SetBootAside(); err != nil {
			m.setup.block(check.Host, err, "check the state directory's disk")
		}
	}
	m.workload = workload.New(m.loop, workload.Options{
		Name: setup.Name, Dir: m.dir, Settings: setup.Settings.Agent, Account: m.account, Runners: runners, Systemd: h.options.Systemd,
		Blocked: m.setup.Blocked != nil, BinaryLost: m.loseBinary, Log: m.log(),
	}, workload.Stored{Boot: setup.boot, Cordons: setup.cordons, Lost: setup.bootDamaged, Running: running})
	return m, nil
}

func (m *member) newRunners() (children []runner.Runner) {
	var dirs []string
	for slot := range uint8(bootfiles.Slots) {
		dirs = append(dirs, bootfiles.SlotDir(string(m.dir), slot))
		children = append(children, runner.NewChild(dirs[slot], m.account))
	}
	if m.host.options.Systemd {
		return runner.NewSystemd(runner.Unit{Workload: m.setup.Name}, dirs, m.account)
	}
	return children
}

func (m *member) log() *slog.Logger {
	if m.setup.Name == "" {
		return m.host.options.Log
	}
	return m.host.options.Log.With("workload", m.setup.Name)
}

// active is false for a member that must be left as it is.
func (m *member) active() bool { return m.setup.Blocked == nil || m.exitReason() != "" }

func (m *member) turn() {
	if !m.active() {
		m.save()
		m.keepNetwork()
		return
	}
	// Storing a decision can show that the disk has failed, or works again, which the decision must then know.
	diskWorked := m.diskProblem() == nil
	m.decide()
	if diskWorked != (m.diskProblem() == nil) {
		m.decide()
	}
	m.keepLink()
	m.keepPackages()
	m.keepNetwork()
	m.workload.Act()
	m.keepNames()
	m.finishLeaving()
}

// decide steps the workload, and stores the outcome.
func (m *member) decide() {
	var diskProblem string
	if err := m.diskProblem(); err != nil {
		diskProblem = err.Error()
	}
	m.planForwards()
	machine := &m.host.machine
	m.workload.Decide(workload.Host{
		Exit: m.exitReason(), Leaving: m.leaving() || m.exit.left, InService: machine.inService, DiskProblem: diskProblem, LostAddresses: machine.lost,
		AwaitsSignal: m.awaitsSignal(), KilledAt: m.host.killedAt(),
		JoinedDefaults: cmp.Or(m.enrollment, &state.Enrollment{}).Defaults, Local: m.local(),
		Binaries: m.binaries, Link: m.link.forWorkload(), Network: m.networkFacts(),
	})
	m.planNames()
	m.save()
}

// configProblem says why the member's configuration on disk is not the one in use.
func (m *member) configProblem() error {
	if m.setup.Name == "" {
		return m.host.reloadErr
	}
	return m.setup.ignored
}
