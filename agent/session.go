package agent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"time"

	"mesh.internal/onboarding/agent/check"
	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/state"
)

// recheckInterval is how soon a mended file or disk is noticed.
const recheckInterval = time.Second

// session is the agent's life under one configuration. Ending one is like
// restarting the agent: the sidecar and the host's health stay as they are.
type session struct {
	*daemon
	Setup
	tasks   *tasks
	machine *lifecycle.Machine
	facts   lifecycle.Facts

	host    hostState
	plane   planeState
	sidecar sidecarState
	network networkState

	// The last that were stored, and why the newer ones are not.
	savedIdentity state.Identity
	savedBoot     state.Boot
	saveErr       error
	// reloadErr says why the configuration on disk is not the one in use.
	reloadErr error

	stopping, left bool
	// leaving holds the orders to leave, and answers those that are due after the next status.
	leaving []order
	answers []func()
	// successor is set when the session should make way for another.
	successor *Setup
}

func (d *daemon) newSession(ctx context.Context, setup Setup) (*session, error) {
	running, err := d.runner.Running(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	s := &session{daemon: d, Setup: setup, tasks: newTasks(), machine: lifecycle.New(setup.boot.Sidecars, running, time.Now()), reloadErr: setup.ignored}
	s.savedIdentity, s.savedBoot = s.Identity, s.boot
	s.facts.Binaries, s.sidecar.adopted = map[string]lifecycle.Binary{}, running
	if s.Blocked == nil && s.bootDamaged {
		if err := d.Dir.SetBootAside(); err != nil {
			s.block(check.Host, err, "check the state directory's disk")
		}
	}
	if s.Blocked == nil {
		s.boot.Group = s.Settings.Onboarding.Group
		if err := s.openHost(); err != nil {
			s.block(check.Config, err, "")
		}
	}
	return s, nil
}

// run turns the loop until the host is out and the agent should exit, or until there is a successor.
func (s *session) run(ctx context.Context) {
	defer s.tasks.close()
	stop, timer := ctx.Done(), time.NewTimer(time.Hour)
	defer timer.Stop()
	for s.turn(); s.successor == nil && (!s.stopping || s.machine.Phase != lifecycle.Out); s.turn() {
		timer.Reset(s.pause())
		select {
		case apply := <-s.tasks.posted:
			apply()
		case o := <-s.orders:
			s.obey(o)
		case <-s.reloads:
			s.service.Reloading()
			s.reload()
			s.service.Ready()
		case <-timer.C:
			if s.Blocked != nil {
				s.unblock()
			}
		case <-stop:
			if s.service.Restarting(context.WithoutCancel(ctx)) && len(s.leaving) == 0 {
				s.Log.Info("restarting; the sidecar keeps running")
				return
			}
			s.stopping, stop = true, nil
		}
	}
}

func (s *session) pause() time.Duration {
	pause := cmp.Or(s.service.FeedInterval(), time.Minute)
	if s.Blocked != nil || s.saveErr != nil {
		pause = min(pause, recheckInterval)
	}
	if wake := s.machine.Wake; !wake.IsZero() {
		pause = min(pause, time.Until(wake))
	}
	return pause
}

// turn decides, stores, acts and reports, in that order.
func (s *session) turn() {
	s.service.Feed()
	if idle := s.Blocked != nil && s.exit() == ""; !idle {
		s.decide()
		s.save()
		s.tendHost()
		s.tendLink()
		s.tendPackages()
		s.tendNetwork()
		s.tendSidecar()
		s.tendProbe()
		s.finishLeaving()
	}
	status := s.status()
	s.publish(status)
	s.journal.note(s.Log, s.service, status)
	for _, answer := range s.answers {
		answer()
	}
	s.answers = nil
}

// exit says why the host should be out of the mesh, if it should.
func (s *session) exit() string {
	switch {
	case s.left:
		return "the host has left the mesh"
	case len(s.leaving) > 0:
		return "the host is leaving the mesh"
	case s.stopping:
		return "the agent is stopping"
	}
	return cmp.Or(s.plane.barred, s.host.notice)
}

func (s *session) decide() {
	f, m := &s.facts, s.machine
	f.Now, f.Exit, f.Cordons, f.CannotSave, f.Local = time.Now(), s.exit(), s.cordons, s.saveErr != nil, s.local()
	s.plane.tell(f)
	run := m.Run
	if m.Step(*f); m.Run != run {
		f.Run, f.Stopped = lifecycle.Run{}, false
		s.sidecar.restart()
	}
	s.boot.Sidecars = m.Sidecars
	if s.plane.barred != "" && m.Phase == lifecycle.Out {
		s.boot.Tokens = nil
	}
	s.planNetwork()
}

// save stores what has changed. A failure stops nothing that is running, and is tried again at each turn.
func (s *session) save() {
	if s.Blocked != nil || s.left {
		return
	}
	var errs [2]error
	if !reflect.DeepEqual(s.Identity, s.savedIdentity) {
		if errs[0] = s.Dir.SaveIdentity(s.Identity); errs[0] == nil {
			s.savedIdentity = s.Identity
		}
	}
	now, saved := s.boot, s.savedBoot
	// Tokens alone are of no use without a sidecar, so a first join is spared that write.
	tokens := !maps.Equal(now.Tokens, saved.Tokens) && (now.Active != nil || saved.Tokens != nil)
	if tokens || now.Sidecars != saved.Sidecars || now.Captured != saved.Captured || now.HostsFile != saved.HostsFile {
		if errs[1] = s.Dir.SaveBoot(now); errs[1] == nil {
			s.savedBoot = now
		}
	}
	s.saveErr = cmp.Or(errs[0], errs[1])
}

// reload starts a new session, unless the new configuration is broken.
func (s *session) reload() {
	switch next := Load(s.Options); {
	case s.saveErr != nil:
		s.reloadErr = errors.New("the configuration was not reloaded, since the state cannot be stored")
	case next.Blocked != nil && s.Blocked == nil && !s.left:
		s.reloadErr = errors.New("the old configuration stays in use: " + next.Blocked.Message)
	default:
		s.Log.Info("reloading the configuration")
		s.succeed(next)
	}
}

func (s *session) unblock() {
	if next := Load(s.Options); next.Blocked != nil {
		s.Blocked = next.Blocked
	} else if s.exit() == "" {
		s.succeed(next)
	}
}

// succeed ends the session, unless the host is on its way out.
func (s *session) succeed(next Setup) {
	if !s.stopping && len(s.leaving) == 0 {
		s.successor = &next
	}
}
