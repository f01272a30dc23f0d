package control_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/lab/programs"
)

func TestMain(m *testing.M) {
	// The test of another account runs this program again as that account.
	if dir := os.Getenv("CONTROL_TEST_DIR"); dir != "" {
		status, _ := control.Client{Dir: dir}.Status(context.Background())
		_, err := control.Client{Dir: dir}.Give(context.Background(), control.Order{Verb: control.Leave}, func(control.Status) bool { return true })
		fmt.Println(status.Verdict, "/", err)
		return
	}
	goleak.VerifyTestMain(m)
}

// serve runs a server whose verdict is the last verb that it has obeyed.
func serve(t *testing.T, dir string) {
	server, err := control.Listen(dir)
	programs.Check(t, err)
	server.Publish(control.Status{Verdict: "new"})
	var done sync.WaitGroup
	t.Cleanup(done.Wait)
	done.Go(func() {
		server.Serve(t.Context(), func(_ context.Context, order control.Order) error {
			server.Publish(control.Status{Verdict: string(order.Verb)})
			return nil
		})
	})
}

func TestWaitOutlastsAMissingAgentInADeepDirectory(t *testing.T) {
	client := control.Client{Dir: filepath.Join(t.TempDir(), strings.Repeat("deep", 40))}
	if _, err := client.Status(t.Context()); !errors.Is(err, control.ErrNotRunning) {
		t.Errorf("with no agent: %v", err)
	}
	waited := make(chan error)
	go func() {
		_, err := client.Await(t.Context(), func(s control.Status) bool { return s.Verdict == "cordon" })
		waited <- err
	}()
	programs.Check(t, os.Mkdir(client.Dir, 0o755))
	serve(t, client.Dir)
	if status, err := client.Give(t.Context(), control.Order{Verb: control.Cordon}, func(control.Status) bool { return true }); status.Verdict != "cordon" {
		t.Errorf("an order returned before its outcome: %+v, %v", status, err)
	}
	programs.Check(t, <-waited)
}

func TestAnotherAccountMayLookButNotOrder(t *testing.T) {
	programs.NeedRoot(t, "become another account")
	dir := t.TempDir()
	programs.Check(t, os.Chmod(filepath.Dir(dir), 0o755))
	serve(t, dir)
	guest := exec.CommandContext(t.Context(), "/proc/self/exe")
	guest.Env, guest.Dir = []string{"CONTROL_TEST_DIR=" + dir}, dir
	guest.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	out, err := guest.CombinedOutput()
	if status, _ := (control.Client{Dir: dir}).Status(t.Context()); !strings.HasPrefix(string(out), "new / only root") || status.Verdict != "new" {
		t.Errorf("the guest got %q, %v, and the verdict is %q", out, err, status.Verdict)
	}
}
