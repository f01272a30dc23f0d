package e2e

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/programs"
)

const onboardingHeader = "apiVersion: config.agent.onboarding.tetrate.io/v1alpha1\nkind: OnboardingConfiguration\n"

// asNotepad saves text as UTF-16, with a byte-order mark and CRLF.
func asNotepad(text string) string {
	var saved []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))) {
		saved = binary.LittleEndian.AppendUint16(saved, unit)
	}
	return string(saved)
}

func TestHostJoinsWithFilesSavedOnWindows(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})
	token := plane.Token("web")
	host := m.StartHost(lab.HostOptions{
		Token: asNotepad(token + "\n"),
		OnboardingConfig: asNotepad(fmt.Sprintf(`---
%sonboarding_endpoint: {host: %q}
workload_group: {namespace: %s, name: web}
workload:
  labels:
    example.com/Release.Train: 1.10
`, onboardingHeader, plane.Endpoint, m.Namespace)),
	})
	host.AwaitServing()
	if got := host.Entry().Spec.GetLabels(); got["example.com/Release.Train"] != "1.10" {
		t.Errorf("the entry's labels are %v", got)
	}

	shown := host.Run("config", "show", "--json", "--onboarding-config", filepath.Join(host.Dir, "onboarding.yaml"),
		"--agent-config", filepath.Join(host.Dir, "agent.yaml"), "--join-token-file", filepath.Join(host.Dir, "token"))
	var effective struct {
		Onboarding struct {
			OnboardingEndpoint struct {
				Host string
				Port int
			}
		}
	}
	m.Check(json.Unmarshal([]byte(shown), &effective))
	if at := effective.Onboarding.OnboardingEndpoint; fmt.Sprint(at.Host, ":", at.Port) != plane.Endpoint || strings.Contains(shown, token) {
		t.Errorf("config show must give the endpoint %s and hide the token:\n%s", plane.Endpoint, shown)
	}
}

func TestTokenInTheEnvironmentIsEnough(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	token := m.StartPlane(lab.PlaneOptions{}).Token("web")
	sidecar := m.StartHost(lab.HostOptions{Env: []string{"ONBOARDING_JOIN_TOKEN=" + token + "\n"}}).AwaitServing().Sidecar.PID
	environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", sidecar))
	m.Check(err)
	if strings.Contains(string(environment), token) {
		t.Error("the sidecar inherited the join token")
	}
}

func TestBadConfigIsNamed(t *testing.T) {
	t.Parallel()
	built, err := binaries()
	programs.Check(t, err)
	const good = onboardingHeader + "onboardingEndpoint:\n  host: 127.0.0.1\nworkloadGroup: {namespace: a, name: b}\n"
	var bomb strings.Builder
	bomb.WriteString(good + "a0: &a0 [x, x]\n")
	for i := range 60 {
		fmt.Fprintf(&bomb, "a%d: &a%[1]d [*a%[2]d, *a%[2]d]\n", i+1, i)
	}
	for name, bad := range map[string]struct {
		text string
		want []string
	}{
		"misspelt key":  {strings.Replace(good, "host:", "hots:", 1), []string{"line 4", "hots", "host"}},
		"repeated key":  {good + "workloadGroup: {namespace: c, name: d}\n", []string{"line 6", "workloadGroup"}},
		"wrong kind":    {strings.Replace(good, "OnboardingConf", "AgentConf", 1), []string{"line 2", "kind", "OnboardingConfiguration"}},
		"bad value":     {good + "settings: {connectedOver: PIGEON}\n", []string{"line 6", "settings.connectedOver", "INTERNET"}},
		"over 1 MiB":    {good + strings.Repeat("# padding\n", 110_000), []string{"1 MiB"}},
		"an alias bomb": {bomb.String(), []string{"aliases"}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			file := filepath.Join(dir, "onboarding.yaml")
			programs.Check(t, os.WriteFile(file, []byte(bad.text), 0o600))
			show := exec.CommandContext(t.Context(), built.AgentCommand, "config", "show", "--onboarding-config", file, "--state-dir", dir)
			said, err := show.CombinedOutput()
			if err == nil {
				t.Errorf("the file was accepted:\n%s", said)
			}
			for _, want := range append(bad.want, file) {
				if !strings.Contains(string(said), want) {
					t.Errorf("the message lacks %q:\n%s", want, said)
				}
			}
		})
	}
}
