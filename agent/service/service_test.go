package service

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestNotifications(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "notify")
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: socket, Net: "unixgram"})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	t.Setenv("NOTIFY_SOCKET", socket)
	t.Setenv("WATCHDOG_USEC", "60000000")
	t.Setenv("WATCHDOG_PID", "")

	s := New()
	if left := os.Getenv("NOTIFY_SOCKET") + os.Getenv("WATCHDOG_USEC"); left != "" {
		t.Errorf("children would inherit %q", left)
	}
	if got := s.FeedInterval(); got != 15*time.Second {
		t.Errorf("FeedInterval() = %v, want 15s", got)
	}
	s.Ready()
	s.Feed()
	s.Status("refused:\nMAINPID=1")
	s.Status("x" + strings.Repeat("é", maxStatus))
	for _, want := range []string{"READY=1", "WATCHDOG=1", "STATUS=refused: MAINPID=1", "STATUS=x" + strings.Repeat("é", maxStatus/2-1)} {
		got := make([]byte, 4096)
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
		n, err := conn.Read(got)
		if err != nil || string(got[:n]) != want {
			t.Errorf("systemd got %q, %v; want %q", got[:n], err, want)
		}
	}
	if s.Restarting(t.Context()) {
		t.Error("outside the agent's unit, a SIGTERM must be a stop")
	}
}
