package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/units"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/programs"
)

// hostFiles is a host's state and its workloads' files.
type hostFiles struct {
	t       *testing.T
	dir     state.Dir
	sources config.Sources
}

func newHostFiles(t *testing.T) hostFiles {
	return hostFiles{t, state.Dir(t.TempDir()), config.Sources{WorkloadsDir: t.TempDir(), OnboardingText: "onboardingEndpoint: {host: plane}", AgentText: "host: {none: {}}"}}
}

func (h hostFiles) declare(name, group, rest string) {
	text := fmt.Sprintf("{workloadGroup: {namespace: shop, name: %s}, %s}", group, rest)
	programs.Check(h.t, os.WriteFile(filepath.Join(h.sources.WorkloadsDir, name+".yaml"), []byte(text), 0o600))
}

// join stores a workload as an agent that runs it has.
func (h hostFiles) join(name string, number uint8) {
	w, _ := Load(h.dir, h.sources).Of(name)
	enrollment := &state.Enrollment{Host: name, Endpoint: "plane:443", Group: w.Settings.Onboarding.Group}
	programs.Check(h.t, h.dir.SaveWorkload(name, state.Workload{Number: number, Settings: w.settings(), Enrollment: enrollment}))
}

// expect takes for each workload a part of why it is blocked or warns, or "" for neither.
func (h hostFiles) expect(want map[string]string) {
	h.t.Helper()
	for name, part := range want {
		w, found := Load(h.dir, h.sources).Of(name)
		got := strings.Join(texts(w.ignored), "")
		if w.Blocked != nil {
			got = "blocked: " + w.Blocked.Message
		}
		if !found || !strings.Contains(got, part) || (got == "") != (part == "") {
			h.t.Errorf("workload %s has %q, want %q", name, got, part)
		}
	}
}

func TestClashIsHeldAgainstTheFileThatMadeIt(t *testing.T) {
	h := newHostFiles(t)
	for i, name := range []string{"m", "z"} {
		h.declare(name, name, fmt.Sprintf("units: [%s], hostPorts: {http: %d}", name, 80+i))
		h.join(name, state.FirstNumber+uint8(i))
	}
	h.declare("a", "a", "units: [z]")
	h.declare("b", "b", "units: [b], hostPorts: {web: 81}")
	h.declare("c", "z", "units: [c]")
	h.declare("d", "d", "units: [d], applicationGroup: apps")
	h.declare("e", "e", "units: [e], applicationGroup: apps")
	h.declare("m", "m", "units: [m], hostPorts: {http: 81}")
	h.expect(map[string]string{
		"a": "blocked: z.service already belongs", "b": "blocked: host port 81", "c": "blocked: another workload is in group shop/z",
		"m": "old settings stay in use: host port 81", "z": "", "d": "", "e": "blocked: applicationGroup",
	})
	h.declare("z", "elsewhere", "units: [z], hostPorts: {http: 81}")
	h.expect(map[string]string{"z": "run `onboarding-agent leave --workload z` first", "m": "old settings stay in use: host port 81"})
	h.declare("z", "z", "units: [z], hostPorts: {http: 80}")
	h.expect(map[string]string{"z": "", "m": ""})
}

func TestOneWorkloadTooManyIsRefused(t *testing.T) {
	h, want := newHostFiles(t), map[string]string{"a": "blocked: the host already has 16 workloads"}
	for i := range uint8(onboardingv1.MaxWorkloads) {
		name := fmt.Sprint("w", i)
		h.declare(name, name, "units: ["+name+"]")
		h.join(name, state.FirstNumber+i)
		want[name] = ""
	}
	h.declare("a", "a", "units: [a]")
	h.expect(want)
}

func TestDamagedWorkloadBlocksNoOther(t *testing.T) {
	h := newHostFiles(t)
	for i, name := range []string{"a", "b"} {
		h.declare(name, name, "units: ["+name+"]")
		h.join(name, state.FirstNumber+uint8(i))
	}
	programs.Check(t, os.WriteFile(filepath.Join(string(h.dir.Of("a")), "workload.json"), []byte("{"), 0o600))
	h.expect(map[string]string{"a": "damaged", "b": ""})
}

func TestHostKeepsTheFormInWhichItHasJoined(t *testing.T) {
	whole, several := newHostFiles(t), newHostFiles(t)
	identity := state.NewIdentity()
	identity.Enrollment = &state.Enrollment{Host: "a", Endpoint: "plane:443", Group: config.Group{Namespace: "shop", Name: "a"}}
	programs.Check(t, whole.dir.SaveIdentity(identity))
	whole.declare("b", "b", "units: [b]")
	if s := Load(whole.dir, whole.sources); len(s.Workloads) > 0 || s.Blocked != nil || !errors.Is(s.ignored, ErrJoinedWhole) {
		t.Errorf("a whole host has %d workloads, %v and %v", len(s.Workloads), s.Blocked, s.ignored)
	}
	several.declare("b", "b", "units: [b]")
	several.join("b", state.FirstNumber)
	several.sources.OnboardingText += "\nworkloadGroup: {namespace: shop, name: a}"
	several.expect(map[string]string{"b": ""})
	if Load(several.dir, several.sources).ignored == nil {
		t.Error("the group of the whole host draws no warning")
	}
}

func TestUnitOutsideItsNetworkIsNamed(t *testing.T) {
	good, outside := units.State{Name: "a", Known: true, Running: true}, units.State{Name: "b", Known: true, Running: true, Outside: true}
	for name, c := range map[string]struct {
		states           []units.State
		problem, warning string
	}{
		"all is well":       {states: []units.State{good}},
		"not started":       {states: []units.State{{Name: "a", Known: true}}},
		"the only one":      {states: []units.State{outside}, problem: "systemctl restart b"},
		"one of two":        {states: []units.State{good, outside}, warning: "systemctl restart b"},
		"an unknown unit":   {states: []units.State{{Name: "c"}}, problem: "systemd has no unit c"},
		"a unit of root's":  {states: []units.State{{Known: true, AsRoot: true}}, warning: "give it a User="},
		"one with a socket": {states: []units.State{{Known: true, Socket: "a.socket"}}, warning: "a.socket listens in the host's network"},
	} {
		problem, warnings := judgeUnits(c.states)
		for got, want := range map[*string]string{&problem: c.problem, new(strings.Join(warnings, "\n")): c.warning} {
			if !strings.Contains(*got, want) || (*got == "") != (want == "") {
				t.Errorf("%s: got %q, want %q", name, *got, want)
			}
		}
	}
}
