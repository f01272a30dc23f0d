package versions_test

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/sidecar/versions"
)

func TestTry(t *testing.T) {
	program, err := os.ReadFile("/bin/true")
	programs.Check(t, err)
	tooNew := string(regexp.MustCompile(`GLIBC_2\.[23]\d\x00`).ReplaceAll(program, []byte("GLIBC_9.99\x00")))
	works := func(argument string) string {
		return "#!/bin/sh\n" + `test "$*" = ` + argument + ` && test "$(/usr/bin/id -u)" != 0`
	}
	for name, c := range map[string]struct {
		pilotAgent, envoy string
		proxyless, locked bool
		patience          time.Duration
		cause, fix        string
	}{
		"both run, and not as root":  {envoy: works("--version")},
		"Envoy needs a newer glibc":  {envoy: tooNew, cause: "version `GLIBC_9.99' not found", fix: "newer glibc"},
		"proxyless needs no Envoy":   {envoy: tooNew, proxyless: true},
		"pilot-agent is always used": {pilotAgent: "#!/bin/sh\necho 'no; never' >&2; exit 3", proxyless: true, cause: "`pilot-agent version` failed: exit status 3: \"no, never\"", fix: "a version that runs"},
		"another architecture":       {envoy: "\x7fELF and no more", cause: "exec format error", fix: "architecture"},
		"no loader":                  {envoy: "#!/no/such/loader\n", cause: "no such file", fix: "glibc"},
		"not allowed":                {locked: true, cause: "permission denied", fix: "noexec"},
		"a crash":                    {envoy: "#!/bin/sh\nkill -KILL $$", cause: "signal: killed", fix: "a version that runs"},
		"endless output":             {pilotAgent: "#!/bin/sh\nexec /bin/cat /dev/zero", patience: time.Second, cause: "no answer in time", fix: "load"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			programs.Check(t, os.Chmod(dir, 0o755))
			programs.Check(t, os.Chmod(filepath.Dir(dir), 0o755))
			if c.pilotAgent == "" {
				c.pilotAgent = works("version")
			}
			sidecar := versions.Sidecar{Version: "1.29.0", PilotAgent: filepath.Join(dir, "pilot-agent"), Envoy: filepath.Join(dir, "envoy")}
			for path, content := range map[string]string{sidecar.PilotAgent: c.pilotAgent, sidecar.Envoy: c.envoy} {
				programs.Check(t, os.WriteFile(path, []byte(content), 0o600))
				if !c.locked {
					programs.Check(t, os.Chmod(path, 0o755))
				}
			}
			ctx := t.Context()
			if c.patience > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, c.patience)
				defer cancel()
			}

			err := sidecar.Try(ctx, !c.proxyless)
			if c.cause == "" {
				programs.Check(t, err)
				return
			}
			if err == nil {
				t.Fatal("it was trusted")
			}
			if cause, fix, _ := strings.Cut(err.Error(), "; "); !strings.Contains(cause, c.cause) || !strings.Contains(fix, c.fix) || len(cause) > 4096 {
				t.Errorf("got %.5000v", err)
			}
		})
	}
}
