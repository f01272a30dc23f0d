package preflight

import (
	"context"
	"os/exec"
	"regexp"
	"time"

	"github.com/coreos/go-systemd/v22/util"
)

const versionTimeout = 10 * time.Second

var versionLine = regexp.MustCompile(`^(?:glibc|systemd) (\d+(?:\.\d+)?)`)

func glibcVersion(ctx context.Context) string { return askVersion(ctx, "getconf", "GNU_LIBC_VERSION") }

func systemdVersion(ctx context.Context) string {
	if !util.IsRunningSystemd() {
		return ""
	}
	return askVersion(ctx, "systemctl", "--version")
}

func askVersion(ctx context.Context, program, argument string) string {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	out, _ := exec.CommandContext(ctx, program, argument).Output()
	if match := versionLine.FindSubmatch(out); match != nil {
		return string(match[1])
	}
	return ""
}
