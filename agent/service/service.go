// Package service is the agent's side of its systemd unit: it reports
// readiness and status, feeds the watchdog, and tells a stop from a restart.
// Outside systemd it does nothing.
package service

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/coreos/go-systemd/v22/dbus"

	"mesh.internal/onboarding/sidecar/systemd"
)

// maxStatus keeps a message inside the one datagram that systemd reads.
const maxStatus = 1024

// Service is safe for concurrent use. Its zero value does nothing.
type Service struct {
	socket   string
	watchdog time.Duration
}

// New takes systemd's variables out of the environment, so that no child can speak for the agent.
func New() Service {
	s := Service{socket: os.Getenv("NOTIFY_SOCKET")}
	_ = os.Unsetenv("NOTIFY_SOCKET")
	s.watchdog, _ = daemon.SdWatchdogEnabled(true)
	return s
}

// Ready says that the control socket listens, or that a reload has ended.
func (s Service) Ready() { s.notify(daemon.SdNotifyReady) }

// Reloading says that a reload has begun. Ready must follow, whatever the outcome.
func (s Service) Reloading() {
	s.notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
}

// Status sets the line that `systemctl status` shows.
func (s Service) Status(text string) {
	// A line break would start another assignment.
	line := strings.Join(strings.Fields(text), " ")
	s.notify("STATUS=" + strings.ToValidUTF8(line[:min(len(line), maxStatus)], ""))
}

// FeedInterval is how often the main loop must call Feed, or 0 without a watchdog.
func (s Service) FeedInterval() time.Duration { return s.watchdog / 4 }

// Feed tells the watchdog that the main loop is turning.
func (s Service) Feed() { s.notify(daemon.SdNotifyWatchdog) }

// StillStopping has systemd wait for the stop until well after the loop's next turn.
func (s Service) StillStopping() {
	s.notify(fmt.Sprint("EXTEND_TIMEOUT_USEC=", (2 * time.Minute).Microseconds()))
}

func (s Service) notify(message string) {
	if s.socket == "" {
		return
	}
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: s.socket, Net: "unixgram"})
	if err == nil {
		defer conn.Close()
		_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Second))
		_, err = conn.Write([]byte(message))
	}
	if err != nil {
		slog.Warn("cannot notify systemd", "error", err)
	}
}

// Restarting reports whether another agent will follow the SIGTERM just
// received, so that the host should stay in the mesh. ctx must not be the one
// that the signal cancelled.
func (Service) Restarting(ctx context.Context) bool {
	if !systemd.InAgentUnit() {
		return false
	}
	var jobs []dbus.JobStatus
	err := systemd.Call(ctx, func(ctx context.Context, conn *dbus.Conn) (err error) {
		jobs, err = conn.ListJobsContext(ctx)
		return err
	})
	if err != nil {
		slog.Warn("cannot tell a stop from a restart; leaving the sidecar running", "error", err)
	}
	// With no job at all, somebody sent the signal by hand, and Restart=always applies.
	return !slices.ContainsFunc(jobs, func(job dbus.JobStatus) bool {
		return job.Unit == systemd.AgentUnit && job.JobType == "stop"
	})
}
