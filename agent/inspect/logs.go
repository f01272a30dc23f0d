package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"mesh.internal/onboarding/agent/config"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/logfile"
	"mesh.internal/onboarding/sidecar/systemd"
)

// span is the part of a log that is wanted.
type span struct {
	tail int
	// since is zero for no limit.
	since  time.Time
	follow bool
}

// logs opens the log of the agent or of the sidecar, wherever the host's owner has it go.
func (h Host) logs(ctx context.Context, asked *onboardingv1.Inspection, sidecar config.Sidecar) (io.ReadCloser, error) {
	wanted := span{tail: onboardingv1.MaxLogLines, follow: asked.GetFollow()}
	if asked.Tail != nil {
		wanted.tail = int(min(asked.GetTail(), onboardingv1.MaxLogLines))
	}
	if since := asked.GetSince().AsDuration(); since > 0 {
		wanted.since = time.Now().Add(-since)
	}
	ofAgent := asked.GetOperation() == onboardingv1.Inspection_OPERATION_AGENT_LOGS
	unit, outputs := systemd.SidecarUnitOf(h.Workload), []string{sidecar.Stdout.Filename, sidecar.Stderr.Filename}
	if ofAgent {
		unit, outputs = systemd.AgentUnit, []string{"/dev/stderr"}
	}
	var sources []source
	for _, name := range h.places(outputs) {
		switch {
		case name == journal:
			sources = append(sources, func(out io.Writer) error { return readJournal(ctx, unit, wanted, out) })
		case logfile.Named(name):
			sources = append(sources, func(out io.Writer) error { return readFile(ctx, name, wanted, ofAgent, out) })
		}
	}
	if len(sources) == 0 {
		return nil, errors.New("the host does not keep that log, which goes to a pipe, a terminal or /dev/null; " +
			"run the agent under systemd, or send its output and sidecar.stdout.filename to files")
	}
	return merge(sources, wanted.follow), nil
}

// journal stands among the names of files for systemd's journal.
const journal = "\x00journal"

// places returns where some outputs end up, each once.
func (h Host) places(outputs []string) (places []string) {
	for _, name := range outputs {
		switch descriptor := slices.Index([]string{"", "/dev/stdout", "/dev/stderr"}, name); {
		case descriptor < 1:
		case h.Systemd:
			name = journal
		default:
			// The sidecar is the agent's child, and has its streams. That of a pipe is no path.
			name, _ = os.Readlink(fmt.Sprint("/proc/self/fd/", descriptor))
			if !strings.HasPrefix(name, "/") {
				continue
			}
		}
		places = append(places, name)
	}
	return slices.Compact(places)
}

// source writes whole lines of a log.
type source func(io.Writer) error

// merge reads sources one after another, or all at once if they do not end.
func merge(sources []source, together bool) io.ReadCloser {
	in, out := io.Pipe()
	if together {
		for _, read := range sources {
			go func() { _ = out.CloseWithError(read(out)) }()
		}
		return in
	}
	go func() {
		var err error
		for _, read := range sources {
			err = errors.Join(err, read(out))
		}
		_ = out.CloseWithError(err)
	}()
	return in
}

func readJournal(ctx context.Context, unit string, wanted span, out io.Writer) error {
	args := []string{"--quiet", "--no-pager", "--output=cat", "--unit=" + unit, fmt.Sprint("--lines=", wanted.tail)}
	if !wanted.since.IsZero() {
		args = append(args, fmt.Sprint("--since=@", wanted.since.Unix()))
	}
	if wanted.follow {
		args = append(args, "--follow")
	}
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, "journalctl", args...)
	cmd.Stdout, cmd.Stderr = out, &complaint
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("cannot read the journal: %w: %.300s", err, &complaint)
	}
	return nil
}
