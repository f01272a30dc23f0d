package config_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/lab/programs"
)

func loadWorkloads(t *testing.T, files map[string]string) []config.Declared {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		programs.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	declared, err := config.LoadWorkloads(config.Sources{WorkloadsDir: dir})
	programs.Check(t, err)
	return declared
}

func TestWorkloadReadsTheSameHoweverItWasSaved(t *testing.T) {
	const text = "units: [ledger, ledger-worker@1.service]\nhostPorts:\n  http: 18080\n"
	want := config.WorkloadConfig{Units: []string{"ledger.service", "ledger-worker@1.service"}, HostPorts: map[string]uint16{"http": 18080}}
	written, err := want.YAML()
	programs.Check(t, err)
	for name, files := range map[string]map[string]string{
		"by join":          {"a.yaml": string(written)},
		"as .yml":          {"a.yml": text},
		"on Windows":       {"a.yaml": inUTF16(binary.LittleEndian, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))},
		"by a template":    {"a.yaml": "---\n" + strings.NewReplacer("18080", `"18080"`, "hostPorts", "host_ports").Replace(text)},
		"beside an editor": {"a.yaml": text, "a.yaml~": "x", ".#a.yaml": "x", "a.yaml.bak": "x"},
	} {
		declared := loadWorkloads(t, files)
		if len(declared) != 1 || declared[0].Err != nil {
			t.Fatalf("%s: got %+v", name, declared)
		}
		if again, _ := declared[0].Settings.YAML(); string(again) != string(written) {
			t.Errorf("%s: got\n%s", name, again)
		}
	}
}

func TestFaultInAWorkloadsFileIsItsAlone(t *testing.T) {
	for text, want := range map[string]string{
		"unit: [a]":                               "did you mean units?",
		"allowMetadata: true":                     "a workload has 1 to 16 systemd services",
		"units: [a.socket]":                       `line 1: units[0]: "a.socket" is not the name of a systemd service`,
		"units: [../a]":                           "is not the name of a systemd service",
		`units: ["a\nExecStart=x"]`:               "is not the name of a systemd service",
		"units: [sshd]":                           "belongs to the host",
		"units: [onboarding-agent]":               "belongs to the host",
		"units: [a, a.service]":                   "is listed twice",
		"{units: [a], hostPorts: {a: 0}}":         "is not a port",
		"{units: [a], hostPorts: {a: 80, b: 80}}": "port 80 is also given to a",
		"{units: [a], hostPorts: {a: 15020}}":     "for the agent and its sidecars",
		"{units: [a], loopbackPorts: [15000]}":    "for the agent and its sidecars",
		"{units: [a], shareCertificate: true}":    "set applicationGroup",
		"{units: [a], loopbackPorts: [" + strings.Repeat("80, ", 65) + "]}": "the limit is 64",
	} {
		declared := loadWorkloads(t, map[string]string{"bad.yaml": text, "good.yaml": "units: [b]"})
		if err := declared[0].Err; err == nil || !strings.Contains(err.Error(), want) || declared[1].Err != nil {
			t.Errorf("%s gives %+v, want %q", text, declared, want)
		}
	}
	for _, d := range loadWorkloads(t, map[string]string{"Upper.yaml": "units: [a]", "twin.yaml": "units: [a]", "twin.yml": "units: [a]", "spent.yaml": "units: [a]", "spent.token": "x"}) {
		if d.Err == nil {
			t.Errorf("%s was taken", d.Name)
		}
	}
}

func TestSecondJoinLosesNoSetting(t *testing.T) {
	had := config.WorkloadConfig{Group: config.Group{Namespace: "a", Name: "b"}, Units: []string{"one.service"}, HostPorts: map[string]uint16{"grpc": 90, "htp": 80}, LoopbackPorts: []uint16{5432}, AllowMetadata: true}
	want := had
	want.Units, want.HostPorts, want.LoopbackPorts = []string{"one.service", "two.service"}, map[string]uint16{"grpc": 90, "http": 80}, []uint16{5432, 6379}
	more := config.WorkloadConfig{Units: []string{"two", "one"}, HostPorts: map[string]uint16{"http": 80}, LoopbackPorts: []uint16{6379, 5432}}
	if got := had.Adding(more); !got.Equal(want) || !got.Adding(more).Equal(want) || !had.Adding(config.WorkloadConfig{}).Equal(had) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
