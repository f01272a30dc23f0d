package sidecardeb_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/sidecardeb"
)

func TestDpkgReadsThePackage(t *testing.T) {
	dpkg := programs.Need(t, "dpkg-deb")
	dir := t.TempDir()
	file := func(content string) string {
		path := filepath.Join(dir, content)
		programs.Check(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	deb, err := sidecardeb.Build(t.Context(), sidecardeb.Contents{
		Version: "9.8.7", PilotAgent: file("pilot"), Envoy: file("proxy"), Template: file("template"), Init: file("init"),
	})
	programs.Check(t, err)

	fields, err := programs.Output(exec.Command(dpkg, "--show", "--showformat=${Package} ${Version} ${Architecture}", deb))
	if want := "istio-sidecar 9.8.7 " + runtime.GOARCH; fields != want {
		t.Errorf("got %q, %v; want %q", fields, err, want)
	}
	root := t.TempDir()
	_, err = programs.Output(exec.Command(dpkg, "--extract", deb, root))
	programs.Check(t, err)
	for name, want := range map[string]string{
		"usr/local/bin/pilot-agent": "pilot", "usr/local/bin/envoy": "proxy", "usr/local/bin/istio-start.sh": "init",
		"var/lib/istio/envoy/envoy_bootstrap_tmpl.json": "template",
	} {
		if got, err := os.ReadFile(filepath.Join(root, name)); string(got) != want {
			t.Errorf("%s holds %q, %v; want %q", name, got, err, want)
		}
	}
}
