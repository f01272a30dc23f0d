package runner

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/google/renameio/v2"

	"mesh.internal/onboarding/sidecar/systemd"
)

// writeDropIn has systemd allow a long drain, and open the sidecar's output files, which the sidecar may not write.
func (u Unit) writeDropIn(ctx context.Context, launch Launch) error {
	want, err := outputDropIn(launch)
	if err != nil {
		return err
	}
	if launch.StopTimeout > DefaultStopTimeout {
		want += fmt.Sprintf("[Service]\nTimeoutStopSec=%.0f\n", launch.StopTimeout.Seconds())
	}
	for _, dir := range launch.Scratch {
		want += "[Service]\nTemporaryFileSystem=" + strconv.Quote(strings.ReplaceAll(dir, "%", "%%")+":mode=0777") + "\n"
	}
	if have, _ := os.ReadFile(u.dropInFile()); string(have) == want {
		return nil
	}
	err = os.MkdirAll(filepath.Dir(u.dropInFile()), 0o755) //nolint:gosec // Unit files are public.
	if err == nil {
		err = renameio.WriteFile(u.dropInFile(), []byte(want), 0o644, renameio.WithTempDir(filepath.Dir(u.dropInFile())))
	}
	if err != nil {
		return fmt.Errorf("cannot write the settings of the sidecar's unit: %w", err)
	}
	return systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) error { return conn.ReloadContext(ctx) })
}

func outputDropIn(launch Launch) (string, error) {
	var settings strings.Builder
	for _, stream := range []struct{ key, file string }{{"StandardOutput", launch.Stdout}, {"StandardError", launch.Stderr}} {
		if stream.file == "" || stream.file == "/dev/stdout" || stream.file == "/dev/stderr" {
			continue
		}
		file, err := filepath.Abs(stream.file)
		if err != nil || strings.ContainsFunc(file, unicode.IsControl) || strings.TrimRight(file, `\ `) != file {
			return "", fmt.Errorf("cannot send the sidecar's output to %q: a unit file cannot hold that name; choose another", stream.file)
		}
		if !rootsOwn(filepath.Dir(file)) {
			return "", fmt.Errorf("cannot send the sidecar's output to %q: another account could put a link there, which systemd would follow; choose a directory of root's", file)
		}
		settings.WriteString(stream.key + "=append:" + strings.ReplaceAll(file, "%", "%%") + "\n")
	}
	if settings.Len() == 0 {
		return "", nil
	}
	// Standard error would otherwise follow standard output into its file.
	return "[Service]\nStandardError=journal\n" + settings.String(), nil
}

// rootsOwn reports whether root owns a directory and those above it, and not everyone may write them.
func rootsOwn(dir string) bool {
	var stat syscall.Stat_t
	if syscall.Stat(dir, &stat) == nil && (stat.Uid != 0 || stat.Mode&0o002 != 0) {
		return false
	}
	return dir == "/" || rootsOwn(filepath.Dir(dir))
}
