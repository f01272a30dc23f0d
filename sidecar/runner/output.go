package runner

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"mesh.internal/onboarding/sidecar/logfile"
	"mesh.internal/onboarding/sidecar/output"
)

const (
	// How much of the end of the output is read, from a file and from the journal.
	tailBytes, tailLines = 256 << 10, 1000
	journalTimeout       = 2 * time.Second
)

// Exit is the failure of a sidecar that has run.
type Exit struct {
	// Status is how the process ended. That of pilot-agent is 0 even when Envoy has failed.
	Status string
	Output output.Lines
}

func (e *Exit) Error() string {
	if reason := e.Output.ExitReason(); reason != "" {
		return "the sidecar ended: " + reason
	}
	return "the sidecar " + e.Status
}

// Output implements Runner. It finds nothing if the output goes to a pipe or a terminal.
func (Child) Output(_ context.Context, launch Launch, _ time.Time) output.Lines {
	var paths []string
	for i, name := range []string{launch.Stdout, launch.Stderr} {
		if !logfile.Named(name) && name != os.DevNull {
			name, _ = os.Readlink(fmt.Sprint("/proc/self/fd/", i+1))
		}
		paths = append(paths, name)
	}
	return parseFiles(paths...)
}

// Output implements Runner.
func (s Systemd) Output(ctx context.Context, launch Launch, since time.Time) output.Lines {
	ctx, cancel := context.WithTimeout(ctx, journalTimeout)
	defer cancel()
	// A match on the field leaves out what systemd itself says of the unit.
	text, _ := exec.CommandContext(ctx, "journalctl", "--quiet", "--output=cat", fmt.Sprint("--lines=", tailLines),
		fmt.Sprint("--since=@", since.Unix()), "_SYSTEMD_UNIT="+s.unit.name()).Output()
	return append(parseFiles(launch.Stdout, launch.Stderr), output.Parse(string(text))...)
}

func parseFiles(paths ...string) (lines output.Lines) {
	for _, path := range slices.Compact(paths) {
		if logfile.Named(path) {
			lines = append(lines, output.Parse(tail(path))...)
		}
	}
	return lines
}

func tail(path string) string {
	file, err := logfile.OpenToRead(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	size, _ := file.Seek(0, io.SeekEnd)
	start := max(size-tailBytes, 0)
	data, _ := io.ReadAll(io.NewSectionReader(file, start, tailBytes))
	if start == 0 {
		return string(data)
	}
	_, whole, _ := strings.Cut(string(data), "\n")
	return whole
}
