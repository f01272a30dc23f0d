package install

import (
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

const awkwardToken = `it's $(a) "token"`

// pasting is a plane whose install script only shows its arguments, so that a line can run on this machine.
type pasting struct {
	t        *testing.T
	endpoint string
	roots    []byte
}

// newPasting passes the first script through alter, as somebody between the host and the plane could.
func newPasting(t *testing.T, alter func(string) string) pasting {
	programs.Need(t, "curl")
	mux := http.NewServeMux()
	server := httptest.NewTLSServer(mux)
	t.Cleanup(server.Close)
	p := pasting{t, server.Listener.Addr().String(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})}
	plane := NewHandler(Options{
		Endpoint: p.endpoint, TrustBundle: func() []byte { return p.roots },
		CompleteToken: func(short string) (string, error) { return short + " in full", nil },
	})
	mux.Handle("/", plane)
	mux.HandleFunc("/install/install.sh", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `echo "ran with $(cat "$1")" $2`) })
	mux.HandleFunc("/install/run", func(w http.ResponseWriter, _ *http.Request) {
		_, script := get(plane, "/install/run")
		fmt.Fprint(w, alter(script))
	})
	return p
}

func (p pasting) run(shell, line string) (string, error) {
	tools, temp := p.t.TempDir(), p.t.TempDir()
	programs.Check(p.t, os.Chmod(write(p.t, tools, "id", "#!/bin/sh\necho 0"), 0o755))
	cmd := exec.Command(shell, "-c", line)
	cmd.Env = []string{"PATH=" + tools + ":" + os.Getenv("PATH"), "TMPDIR=" + temp}
	out, err := cmd.CombinedOutput()
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		p.t.Errorf("the token was left in %v", left)
	}
	return string(out), err
}

func TestLinesRunOnlyAVerifiedScript(t *testing.T) {
	p := newPasting(t, strings.Clone)
	untidy := fmt.Appendf(nil, "# the plane's root\n%s%s", p.roots, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("secret")}))
	for want, lineOf := range map[string]func(string, []byte, string) string{awkwardToken: LongLine, awkwardToken + " in full": ShortLine} {
		line := lineOf(p.endpoint, untidy, awkwardToken)
		if strings.Contains(line, "\n") || strings.Contains(line, "PRIVATE") {
			t.Errorf("the line is not one line of certificates only:\n%s", line)
		}
		for _, shell := range []string{"sh", "bash"} {
			if out, err := p.run(shell, strings.TrimSuffix(line, ")")+" --workload)"); err != nil || out != "ran with "+want+" --workload\n" {
				t.Errorf("%s, with the right root: %q, %v", shell, out, err)
			}
			if out, err := p.run(shell, lineOf(p.endpoint, nil, awkwardToken)); err == nil || !strings.Contains(out, "(60)") || strings.Contains(out, "ran with") {
				t.Errorf("%s, with an unknown root: %q, %v; want curl's refusal", shell, out, err)
			}
		}
	}
}

func TestShortLineRunsNothingThatWasAltered(t *testing.T) {
	for name, alter := range map[string]func(string) string{
		"another script":     func(string) string { return "echo ran" },
		"an empty answer":    func(string) string { return "" },
		"a further command":  func(script string) string { return script + "\necho ran" },
		"what echo cuts off": func(script string) string { return script + `\c;echo ran` },
		"other roots":        func(script string) string { return strings.Replace(script, "MII", "MIJ", 1) },
	} {
		p := newPasting(t, alter)
		for _, shell := range []string{"sh", "bash"} {
			if out, err := p.run(shell, ShortLine(p.endpoint, p.roots, "token")); err == nil || !strings.HasSuffix(out, "Plane unreachable or line outdated\n") || strings.Contains(out, "ran") {
				t.Errorf("%s, in %s: %q, %v", name, shell, out, err)
			}
		}
	}
}

// A line made before the plane's upgrade must work after it.
func TestFirstScriptNeverChanges(t *testing.T) {
	roots := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("root")})
	text := firstScript("plane.example.com:15443", roots) + "\n" + firstScript("[fd00::1]:443", nil)
	if sum := fmt.Sprintf("%x", sha256.Sum256([]byte(text))); sum != "61f7b708ca06898e0512ad461bef178637f2a05af2f25f84cae806996ae43cef" {
		t.Errorf("the scripts now have the hash %s:\n%s", sum, text)
	}
}

func TestShortTokenThatCannotBeCompletedSaysWhy(t *testing.T) {
	h := NewHandler(Options{CompleteToken: func(string) (string, error) { return "", errors.New("cut short") }})
	for body, want := range map[string]string{"shop/": "cut short", strings.Repeat("a", maxShortToken+1): "longer than 1024 bytes"} {
		response := httptest.NewRecorder()
		h.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/install/token", strings.NewReader(body)))
		if response.Code != http.StatusBadRequest || !strings.Contains(response.Body.String(), want) {
			t.Errorf("%.20s: %d %q, want 400 and %q", body, response.Code, response.Body, want)
		}
	}
}
