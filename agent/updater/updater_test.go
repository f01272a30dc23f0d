package updater

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/update"
	"mesh.internal/onboarding/agent/update/updatetest"
)

const packageFile = "/usr/share/onboarding-agent/package"

// fakeMachine runs the old agent well, and the new one as a test says.
type fakeMachine struct {
	t                  *testing.T
	updater            Updater
	old, next, running string
	started            time.Time
	installs           []string
	// behave edits the status of the new agent at some age, and says whether it has crashed.
	behave     func(age time.Duration, status *control.Status) (crashed bool)
	installErr error
	readOnly   bool
	// cutAt is the number of the call before which the power goes.
	calls, cutAt int
}

func newFakeMachine(t *testing.T) *fakeMachine {
	key := updatetest.NewKey(t)
	system, dir := updatetest.NewSystem(t, "1.0.0", key), state.Dir(t.TempDir())
	m := &fakeMachine{t: t, old: updatetest.Name("1.0.0").String(), next: updatetest.Name("1.1.0").String()}
	m.running, m.behave = m.old, func(time.Duration, *control.Status) bool { return false }
	for _, version := range []string{"0.9.0", "1.0.0", "1.1.0"} {
		name := updatetest.Name(version)
		updatetest.Check(t, update.Store{System: system, Dir: dir.AgentPackages()}.Add(t.Context(), name, key.Release(name), updatetest.Serve(version)))
	}
	m.updater = Updater{
		System: system, State: dir, Program: string(system) + packageFile, Machine: m, Log: slog.New(slog.DiscardHandler),
		Allowed: func() (string, error) { return "", nil },
	}
	m.ask("1.1.0")
	return m
}

func (m *fakeMachine) ask(version string) {
	updatetest.Check(m.t, m.updater.System.Ask(state.UpdateRequest{Change: version + "#0", Version: version, ReadyTimeout: 10 * time.Second, Soak: 30 * time.Second}))
}

type powerCut struct{}

func (m *fakeMachine) call() {
	m.calls++
	if m.calls == m.cutAt {
		panic(powerCut{})
	}
}

func (m *fakeMachine) start() {
	m.running, m.started = m.updater.System.Installed().String(), time.Now()
}

func (m *fakeMachine) Install(_ context.Context, path string) error {
	m.call()
	if m.readOnly {
		return errors.New("read-only file system")
	}
	content, err := os.ReadFile(path)
	updatetest.Check(m.t, err)
	m.installs = append(m.installs, string(content))
	updatetest.Write(m.t, m.updater.System, packageFile, string(content))
	if string(content) == m.next {
		return m.installErr
	}
	return nil
}

func (m *fakeMachine) RestartAgent(context.Context) error { m.call(); m.start(); return nil }

func (m *fakeMachine) KillAgent(context.Context) error { m.call(); m.start(); return nil }

func (m *fakeMachine) Crashed(context.Context) bool {
	return m.running == m.next && m.behave(time.Since(m.started), new(control.Status))
}

func (m *fakeMachine) Status(context.Context) (control.Status, error) {
	m.call()
	status := control.Status{Serving: true, Link: control.Link{Connected: true}, Update: control.Update{Package: m.running}}
	if m.running == m.next {
		m.behave(time.Since(m.started), &status)
	}
	return status, nil
}

// run runs a new updater, as the unit does, and returns what is stored at its end or at a power cut.
func (m *fakeMachine) run() (stored state.Updates) {
	defer func() {
		if cause := recover(); cause != nil && cause != (powerCut{}) {
			panic(cause)
		}
		var err error
		stored, err = m.updater.System.Dir().Updates()
		updatetest.Check(m.t, err)
	}()
	fresh := m.updater
	updatetest.Check(m.t, fresh.Run(m.t.Context()))
	return stored
}

func (m *fakeMachine) expect(what string, stored state.Updates, rejection string) {
	m.t.Helper()
	want := m.next
	if rejection != "" {
		want = m.old
	}
	_, err := os.Stat(m.updater.copyOf(""))
	if installed := m.updater.System.Installed().String(); installed != want || m.running != want || stored.Trial != nil || err == nil ||
		!strings.Contains(stored.Rejection, rejection) || (stored.Rejected == "") != (rejection == "") {
		m.t.Errorf("%s: %s is installed, %s runs, the copies are gone: %t, and the state is %+v", what, installed, m.running, err != nil, stored)
	}
}

func TestNewAgentStaysOnlyIfItIsLinkedAndWell(t *testing.T) {
	type status = control.Status
	for what, test := range map[string]struct {
		behave    func(time.Duration, *status) bool
		rejection string
	}{
		"well":                   {func(time.Duration, *status) bool { return false }, ""},
		"slow to link":           {func(age time.Duration, s *status) bool { s.Link.Connected = age > 8*time.Second; return false }, ""},
		"a short loss of link":   {func(age time.Duration, s *status) bool { s.Link.Connected = age/(5*time.Second) != 4; return false }, ""},
		"cordoned meanwhile":     {func(_ time.Duration, s *status) bool { s.Serving, s.Cordoned = false, true; return false }, ""},
		"crashes at once":        {func(time.Duration, *status) bool { return true }, "crashed"},
		"crashes late in a soak": {func(age time.Duration, _ *status) bool { return age > 29*time.Second }, "crashed"},
		"never links":            {func(_ time.Duration, s *status) bool { s.Link.Connected = false; return false }, "no link to the plane"},
		"unlinks late in a soak": {func(age time.Duration, s *status) bool { s.Link.Connected = age < 29*time.Second; return false }, "no link to the plane"},
		"stops serving":          {func(_ time.Duration, s *status) bool { s.Serving = false; return false }, "no longer serves"},
		"knows of no updates":    {func(_ time.Duration, s *status) bool { s.Update = control.Update{}; return false }, "not the new one"},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := newFakeMachine(t)
			m.behave = test.behave
			m.expect(what, m.run(), test.rejection)
		})
	}
}

func TestUpdaterTakesTheDaemonsWordForNothing(t *testing.T) {
	for want, spoil := range map[string]func(*fakeMachine){
		"too old":         func(m *fakeMachine) { m.ask("0.9.0") },
		"is not the name": func(m *fakeMachine) { m.ask("../1.1.0") },
		"owner says no": func(m *fakeMachine) {
			m.updater.Allowed = func() (string, error) { return "", errors.New("owner says no") }
		},
		"altered": func(m *fakeMachine) {
			updatetest.Check(m.t, os.WriteFile(m.updater.State.AgentPackages()+"/"+m.next, []byte("the plane's own"), 0o600))
		},
		"does not hold": func(m *fakeMachine) {
			updatetest.Write(m.t, m.updater.System, update.KeysDir+"/first.asc", updatetest.NewKey(m.t).Public())
		},
		"1.0.0_amd64.deb: no such file": func(m *fakeMachine) { updatetest.Check(m.t, os.Remove(m.updater.State.AgentPackages()+"/"+m.old)) },
	} {
		synctest.Test(t, func(t *testing.T) {
			m := newFakeMachine(t)
			spoil(m)
			m.expect(want, m.run(), want)
			if len(m.installs) > 0 {
				t.Errorf("%s: it installed %v", want, m.installs)
			}
		})
	}
}

func TestPackageThatFailsHalfWayIsUndoneAndNotTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFakeMachine(t)
		m.installErr = errors.New("the script failed")
		m.expect("a failing script", m.run(), "the script failed")
		m.installs = nil
		m.ask("1.1.0")
		m.run()
		if len(m.installs) > 0 {
			t.Errorf("the same attempt installed %v", m.installs)
		}
	})
}

func TestPackageManagerThatCannotWorkEndsTheTrial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFakeMachine(t)
		m.readOnly = true
		m.expect("a read-only /usr", m.run(), "read-only file system; the old agent is in place")
	})
}

func TestPowerCutAtAnyStepEndsAsWithoutIt(t *testing.T) {
	for _, rejection := range []string{"", "crashed"} {
		for cutAt := 2; cutAt <= 5; cutAt++ {
			synctest.Test(t, func(t *testing.T) {
				m := newFakeMachine(t)
				m.cutAt, m.behave = cutAt, func(time.Duration, *control.Status) bool { return rejection != "" }
				if m.run().Trial == nil {
					t.Fatalf("call %d is not within the trial", cutAt)
				}
				m.start()
				m.expect("after the boot", m.run(), rejection)
			})
		}
	}
}

func TestTrialThatKeepsRebootingTheHostIsUndone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFakeMachine(t)
		for range maxInterruptions + 1 {
			m.cutAt = m.calls + 5
			m.run()
			m.start()
		}
		m.expect("after four boots", m.run(), "interrupted 4 times")
	})
}

func TestUndoGivesTheOldAgentAStateThatItReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFakeMachine(t)
		dir, identity := m.updater.State, state.NewIdentity()
		updatetest.Check(t, errors.Join(dir.SaveIdentity(identity), dir.SaveCordons([]string{"before"})))
		m.behave = func(time.Duration, *control.Status) bool {
			updatetest.Write(t, update.System(dir), "identity.json", `{"format": 2}`)
			updatetest.Write(t, update.System(dir), "boot.json", `{"format": 2}`)
			updatetest.Check(t, dir.SaveCordons([]string{"meanwhile"}))
			return true
		}
		m.expect("a newer format", m.run(), "crashed")
		got, identityErr := dir.Identity()
		cordons, _ := dir.Cordons()
		_, bootErr := dir.Boot()
		if !got.Key.Equal(identity.Key) || bootErr != nil || !slices.Equal(cordons, []string{"meanwhile"}) {
			t.Errorf("the identity gives %v, the boot state %v, and the cordons are %v", identityErr, bootErr, cordons)
		}
	})
}

func TestUndoOfTheRolloutEndsATrialEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFakeMachine(t)
		m.behave = func(time.Duration, *control.Status) bool { m.ask("1.0.0"); return false }
		began := time.Now()
		if stored := m.run(); m.running != m.old || stored != (state.Updates{}) || time.Since(began) > 5*time.Second {
			t.Errorf("after %s, %s runs and the state is %+v", time.Since(began), m.running, stored)
		}
	})
}

func TestFaultyAgentIsUndoneOnceWhileNothingCanBeStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFakeMachine(t)
		file := string(m.updater.System.Dir()) + "/updates.json"
		m.behave = func(time.Duration, *control.Status) bool {
			// No file can take the place of a directory.
			updatetest.Check(t, errors.Join(os.Remove(file), os.Mkdir(file, 0o700)))
			m.behave = func(time.Duration, *control.Status) bool { return true }
			time.AfterFunc(time.Hour, func() { _ = os.Remove(file) })
			return true
		}
		m.expect("an hour later", m.run(), "crashed")
		if len(m.installs) != 2 || time.Since(m.started) < 59*time.Minute {
			t.Errorf("it installed %v, and the old agent has run for %s", m.installs, time.Since(m.started))
		}
	})
}

func TestAgentThatTheOwnerInstallsDuringATrialStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newFakeMachine(t)
		own := updatetest.Name("2.0.0")
		m.behave = func(time.Duration, *control.Status) bool {
			updatetest.Write(t, m.updater.System, packageFile, own.String())
			return true
		}
		if stored := m.run(); m.updater.System.Installed() != own || stored.Trial != nil {
			t.Errorf("%s is installed, and the state is %+v", m.updater.System.Installed(), stored)
		}
	})
}
