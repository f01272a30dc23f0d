package packages

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mesh.internal/onboarding/api/agentpackage"
)

func TestAgentReleasesAreFoundByNameAndFollowTheirFiles(t *testing.T) {
	image, volume := t.TempDir(), t.TempDir()
	write := func(text string, parts ...string) {
		path := filepath.Join(parts...)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	name := func(version string) agentpackage.Name {
		return agentpackage.Name{Version: version, Architecture: "arm64", Format: "rpm"}
	}
	write("own", image, name("1").String())
	write("shadowed", volume, name("1").String())
	write("second", volume, "v2", name("2").String())
	write("copying", volume, ".partial", name("3").String())
	write("fourth", volume, "v4", name("4").String())
	write(strings.Repeat("x", agentpackage.MaxTextSize+1), volume, "v4", agentpackage.KeyFile)
	agents, err := NewAgents(image, volume, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	for version, want := range map[string]int{"1": len("own"), "2": len("second"), "3": 0, "4": 0} {
		if got := agents.Find(name(version)); got.GetSize() != int64(want) {
			t.Errorf("version %s is %v", version, got)
		}
	}
	if agents.scan() {
		t.Error("a scan of the same files reports a change")
	}
	write("signed", volume, "v2", agentpackage.SignatureFile)
	if !agents.scan() || string(agents.Find(name("2")).GetSignature()) != "signed" {
		t.Error("a signature that is copied last is not offered")
	}
	if _, err := agents.Open(""); !errors.Is(err, ErrNotFound) {
		t.Errorf("no digest gives %v", err)
	}
	if _, err := NewAgents("", volume+"/missing", slog.New(slog.DiscardHandler)); err == nil {
		t.Error("a missing directory is accepted")
	}
}
