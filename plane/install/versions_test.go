package install

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

// The script runs with its last line replaced, so that it installs nothing on this machine.
func TestScriptRefusesOldSystemdAndGlibc(t *testing.T) {
	definitions, whole := strings.CutSuffix(Script("127.0.0.1:1", nil), "main \"$@\"\n")
	if !whole {
		t.Fatal("the script no longer ends by calling main")
	}
	for _, c := range []struct{ systemd, glibc, want string }{
		{"systemd 219", "glibc 2.26", "systemd 219, and needs 239"},
		{"systemd 238 (238-1.fc28)", "glibc 2.28", "systemd 238, and needs 239"},
		{"systemd 239 (239-82.el8_10.2)", "glibc 2.27", "glibc 2.27, and Envoy needs 2.28"},
		{"systemd 252 (252.39-1~deb12u1)", "glibc 2.9", "glibc 2.9, and Envoy needs 2.28"},
		{"systemd 239 (239-82.el8_10.2)", "glibc 2.28", ""},
		{"systemd 258~rc1", "glibc 2.42.9000", ""},
		{"systemd 1000", "glibc 3.0", ""},
		{"", "getconf: GNU_LIBC_VERSION: unknown variable", ""},
	} {
		tools := t.TempDir()
		programs.Check(t, os.Chmod(write(t, tools, "systemctl", "#!/bin/sh\necho '"+c.systemd+"'; echo '+PAM +AUDIT'"), 0o755))
		programs.Check(t, os.Chmod(write(t, tools, "getconf", "#!/bin/sh\necho '"+c.glibc+"'"), 0o755))
		cmd := exec.Command("sh", "-c", definitions+"check_versions")
		cmd.Env = []string{"PATH=" + tools + ":" + os.Getenv("PATH")}
		out, err := cmd.CombinedOutput()
		if (err == nil) != (c.want == "") || !strings.Contains(string(out), c.want) || strings.Count(string(out), "\n") != min(len(c.want), 1) {
			t.Errorf("%s with %s gave %v and %q, want %q", c.systemd, c.glibc, err, out, c.want)
		}
	}
}
