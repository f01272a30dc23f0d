package install

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"mesh.internal/onboarding/lab/programs"
)

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	programs.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	programs.Check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func get(h http.Handler, path string) (int, string) {
	response := httptest.NewRecorder()
	h.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response.Code, response.Body.String()
}

func TestRepositoryPaths(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{
		"onboarding-agent_1.0_amd64.deb", "onboarding-agent_1.0_arm64.rpm", "istio-sidecar_1.28_amd64.rpm", "canary/istio-sidecar_1.29_amd64.rpm",
		"onboarding-agent_1.0_arm64.deb", "onboarding-agent_1.1_arm64.deb", "secret_1_amd64.deb", "InRelease", "repodata/repomd.xml",
	} {
		write(t, dir, name, name)
	}
	sidecars := map[string]string{"": write(t, t.TempDir(), "a", "default"), "canary": write(t, t.TempDir(), "b", "canary")}
	h := NewHandler(Options{Log: slog.New(slog.DiscardHandler), PackageDir: dir, Sidecar: func(revision, _ string) string { return sidecars[revision] }})

	for path, want := range map[string]string{
		"deb/amd64/onboarding-agent.deb":                   "onboarding-agent_1.0_amd64.deb",
		"rpm/arm64/onboarding-agent.rpm":                   "onboarding-agent_1.0_arm64.rpm",
		"deb/amd64/istio-sidecar.deb":                      "default",
		"rpm/amd64/istio-sidecar.rpm":                      "istio-sidecar_1.28_amd64.rpm",
		"istio-sidecar/canary/deb/amd64/istio-sidecar.deb": "canary",
		"istio-sidecar/canary/rpm/amd64/istio-sidecar.rpm": "canary/istio-sidecar_1.29_amd64.rpm",
	} {
		if code, got := get(h, "/install/"+path); code != http.StatusOK || got != want {
			t.Errorf("%s: %d %q, want %q", path, code, got, want)
		}
		sum := fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(want)), filepath.Base(path))
		if _, got := get(h, "/install/"+path+".sha256"); got != sum {
			t.Errorf("%s.sha256: %q, want %q", path, got, sum)
		}
	}
	for path, want := range map[string]string{"": `"rpm/"`, "deb/": `"arm64/"`, "deb/amd64/": `"istio-sidecar.deb.sha256"`, "repository/InRelease": "InRelease", "repository/repodata/repomd.xml": "repomd"} {
		if code, got := get(h, "/install/"+path); code != http.StatusOK || !strings.Contains(got, want) {
			t.Errorf("the listing of /install/%s is %d %q, without %s", path, code, got, want)
		}
	}
	for path, want := range map[string]string{
		"rpm/amd64/onboarding-agent.rpm":                   "holds 0 files",
		"deb/arm64/onboarding-agent.deb":                   "holds 2 files",
		"deb/amd64/secret.deb":                             "no such package",
		"deb/s390x/onboarding-agent.deb":                   "no such package",
		"deb/*/onboarding-agent.deb":                       "no such package",
		"deb/amd64/onboarding-agent.rpm":                   "not found",
		"istio-sidecar/*/rpm/amd64/istio-sidecar.rpm":      "holds 0 files",
		"istio-sidecar/%2e%2e/rpm/amd64/istio-sidecar.rpm": "holds 0 files",
		"tar/":                          "not found",
		"repository/secret_1_amd64.deb": "no such file",
		"repository/repodata/%2e%2e":    "no such file",
		"repository/repodata/..%2fsecret_1_amd64.deb": "no such file",
		"repository/Packages":                         "no such file",
	} {
		if code, got := get(h, "/install/"+path); code != http.StatusNotFound || !strings.Contains(got, want) {
			t.Errorf("%s: %d %q, want 404 and %q", path, code, got, want)
		}
	}

	write(t, dir, "onboarding-agent_1.0_amd64.deb", "replaced")
	if _, got := get(h, "/install/deb/amd64/onboarding-agent.deb.sha256"); !strings.HasPrefix(got, fmt.Sprintf("%x", sha256.Sum256([]byte("replaced")))) {
		t.Errorf("a replaced package kept its old checksum: %s", got)
	}
}

func TestDownloadsAreLimited(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "onboarding-agent_1_amd64.deb", "package")
	const path = "/install/deb/amd64/onboarding-agent.deb"
	h := NewHandler(Options{Log: slog.New(slog.DiscardHandler), PackageDir: dir})
	stalled := stalledClient{writing: make(chan struct{}), release: t.Context().Done()}
	for range maxDownloads {
		stalled.ResponseWriter = httptest.NewRecorder()
		go h.ServeHTTP(stalled, httptest.NewRequest(http.MethodGet, path, nil))
		<-stalled.writing
	}
	if code, body := get(h, path); code != http.StatusServiceUnavailable {
		t.Errorf("one download too many got %d %q", code, body)
	}
}

type stalledClient struct {
	http.ResponseWriter
	writing chan struct{}
	release <-chan struct{}
}

func (c stalledClient) Write(data []byte) (int, error) {
	c.writing <- struct{}{}
	<-c.release
	return len(data), nil
}

func TestUserDataKeepsTextAsText(t *testing.T) {
	data, err := UserData(Host{Endpoint: "[fd00::1]:443", Namespace: "0123", Group: "no", Token: "oajt1_x"})
	programs.Check(t, err)
	var document cloudConfig
	programs.Check(t, yaml.Unmarshal(data, &document))
	files := map[string]cloudFile{}
	for _, file := range document.WriteFiles {
		files[filepath.Base(file.Path)] = file
	}
	for _, want := range []string{`host: fd00::1`, `port: 443`, `namespace: "0123"`, `name: "no"`} {
		if got := files["onboarding.config.yaml"].Content; !strings.Contains(got, want) {
			t.Errorf("the config lacks %s:\n%s", want, got)
		}
	}
	if got := files["join-token"]; got.Permissions != "0600" || got.Content != "oajt1_x\n" {
		t.Errorf("the token's file is %+v", got)
	}
	if _, ok := files["ca.pem"]; ok || strings.Contains(string(data), "--cacert") {
		t.Errorf("a plane with a public certificate needs no roots:\n%s", data)
	}
	if _, err := UserData(Host{Endpoint: "plane"}); err == nil {
		t.Error("an endpoint with no port was accepted")
	}
}
