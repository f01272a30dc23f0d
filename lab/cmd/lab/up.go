package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// These are relative to the checkout, whose own path may be too long for a socket.
const (
	envFile    = ".lab/env"
	logFile    = ".lab/log"
	socketFile = ".lab/socket"
)

// up starts hold in the background, and relays its progress until the lab is ready.
func up(ctx context.Context) error {
	if conn, err := net.Dial("unix", socketFile); err == nil {
		conn.Close()
		fmt.Println("The lab is already up. Use it with: . " + envFile)
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(".lab", 0o755), os.RemoveAll(envFile), os.RemoveAll(socketFile)); err != nil {
		return err
	}
	log, err := os.Create(logFile)
	if err != nil {
		return err
	}
	defer log.Close()
	progress, err := os.Open(logFile)
	if err != nil {
		return err
	}
	defer progress.Close()

	holder := exec.Command(self, "hold")
	holder.Stdout, holder.Stderr = log, log
	holder.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := holder.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- holder.Wait() }()
	for {
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), holder.Process.Signal(syscall.SIGTERM), <-exited)
		case err := <-exited:
			_, _ = io.Copy(os.Stderr, progress)
			return errors.Join(errors.New("the lab did not come up"), err)
		case <-time.After(100 * time.Millisecond):
		}
		_, notYet := os.Stat(envFile)
		if _, err := io.Copy(os.Stdout, progress); err != nil || notYet == nil {
			return err
		}
	}
}

// hold runs a lab until down asks it to end.
func hold(ctx context.Context) error {
	listener, err := net.Listen("unix", socketFile)
	if err != nil {
		return err
	}
	defer listener.Close()
	defer os.Remove(envFile)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The connection that asked stays open, so that it sees this process exit.
	asked := make(chan net.Conn, 1)
	defer runtime.KeepAlive(asked)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if n, _ := conn.Read(make([]byte, 1)); n > 0 {
				asked <- conn
				cancel()
				return
			}
			conn.Close()
		}
	}()
	return lab.Run(ctx, func(t lab.T) {
		kubectl, err := programs.Find(ctx, "kubectl")
		if err != nil {
			t.Fatalf("%v", err)
		}
		fmt.Println("Starting etcd, the Kubernetes API server, istiod and the plane")
		m := startMesh(t)
		m.AddGroup("server", lab.Proxyless, m.EchoProbe())
		m.AddGroup("client", lab.Proxyless)
		plane := m.StartPlane(lab.PlaneOptions{Namespace: "onboarding-system", AllNamespaces: true})
		addFleet(m, plane)
		bin := filepath.Join(m.Processes.Dir, "bin")
		m.Check(os.Mkdir(bin, 0o755))
		for name, path := range map[string]string{"kubectl": kubectl, "onboarding-agent": m.Agent, "onboarding-plane": m.Plane, "kubectl-onboarding": m.Plane, "lab-echo": m.Echo} {
			m.Check(os.Symlink(path, filepath.Join(bin, name)))
		}
		fmt.Printf(`The lab is up, with a plane at %s and a small fleet. The groups demo/server and demo/client are for your own hosts.
  . %s      sets KUBECONFIG, and puts kubectl and our binaries on PATH
  onboarding-plane dashboard -A
  make lab-down   ends it
Logs are in %s and %s.
`, plane.Endpoint, envFile, m.Group.Dir, m.Processes.Dir)
		m.Check(renameio.WriteFile(envFile, fmt.Appendf(nil, "LAB_PLANE_HEALTH="+plane.Replicas[0].Health+"\nexport KUBECONFIG=%s\nexport PATH=%s:\"$PATH\"\nLAB_APP_PORT=%d\nLAB_CONTROL_PORT=%d\n",
			quote(m.Kubeconfig), quote(bin), m.AppPort, m.ControlPort), 0o644))
		<-ctx.Done()
	})
}

func down() error {
	conn, err := net.Dial("unix", socketFile)
	if err != nil {
		fmt.Println("The lab is not up.")
		return errors.Join(os.RemoveAll(envFile), os.RemoveAll(socketFile))
	}
	defer conn.Close()
	if _, err := conn.Write([]byte{0}); err != nil {
		return err
	}
	if err := conn.SetReadDeadline(time.Now().Add(process.Patience)); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, conn); err != nil {
		return fmt.Errorf("the lab did not end: %w; see %s", err, logFile)
	}
	fmt.Println("The lab is down.")
	return nil
}

// quote makes text one word of a shell.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
