package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"mesh.internal/onboarding/lab/netns"
)

// login is root's, over SSH, so that commands get an administrator's SELinux context.
func login(image string) (*ssh.ClientConfig, error) {
	private, privateErr := os.ReadFile(filepath.Join(image, "key"))
	public, publicErr := os.ReadFile(filepath.Join(image, "host.pub"))
	key, keyErr := ssh.ParsePrivateKey(private)
	host, _, _, _, hostErr := ssh.ParseAuthorizedKey(public)
	if err := errors.Join(privateErr, publicErr, keyErr, hostErr); err != nil {
		return nil, fmt.Errorf("cannot read the keys in %s: %w; remove that directory", image, err)
	}
	return &ssh.ClientConfig{
		User: "root", Auth: []ssh.AuthMethod{ssh.PublicKeys(key)},
		HostKeyCallback: ssh.FixedHostKey(host), HostKeyAlgorithms: []string{host.Type()},
	}, nil
}

// connect opens the one connection that all commands share, since a login takes seconds under emulation.
func (g *Guest) connect(ctx context.Context) error {
	return g.Await(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		address := net.JoinHostPort(Address, "22")
		conn, err := netns.DialFrom(ctx, g.network.Path(), address)
		if err != nil {
			return err
		}
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		secured, channels, requests, err := ssh.NewClientConn(conn, address, g.login)
		if err == nil {
			g.shell = ssh.NewClient(secured, channels, requests)
		}
		return err
	})
}

// Await is process.Await at a guest's pace: it leaves the guest time between attempts, and has more patience.
func (g *Guest) Await(ctx context.Context, check func(context.Context) error) error {
	patience, err := time.ParseDuration(os.Getenv("ONBOARDING_LAB_PATIENCE"))
	if err != nil {
		patience = Patience
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("gave up after %s", patience))
	defer cancel()
	var last error
	for {
		start := time.Now()
		err := check(ctx)
		if err == nil {
			return nil
		}
		// An attempt that was cut short says less than the one before.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if !g.machine.Running() {
			return fmt.Errorf("%s is not running:\n%s", g.Name, g.machine.Tail(20))
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), last)
		case <-time.After(min(time.Second+2*time.Since(start), 5*time.Second)):
		}
	}
}

// Run runs a shell script as root on the guest, up to its first failure, and returns all that it printed, trimmed.
func (g *Guest) Run(ctx context.Context, script string) (string, error) {
	return g.run(ctx, script, nil)
}

// Copy puts a program or another file of this machine on the guest's disk, and syncs it.
func (g *Guest) Copy(ctx context.Context, from, to string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = g.run(ctx, fmt.Sprintf("cat >%q; chmod 755 %[1]q; sync %[1]q", to), file)
	return err
}

func (g *Guest) run(ctx context.Context, script string, input io.Reader) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	type result struct {
		out []byte
		err error
	}
	// A guest that hangs would not even answer the closing of a session.
	done, shell := make(chan result, 1), g.shell
	go func() {
		session, err := shell.NewSession()
		if err != nil {
			done <- result{nil, err}
			return
		}
		defer session.Close()
		session.Stdin = input
		out, err := session.CombinedOutput("set -e\n" + script)
		done <- result{out, err}
	}()
	var ended result
	select {
	case ended = <-done:
	case <-ctx.Done():
		ended.err = ctx.Err()
	}
	out := strings.TrimSpace(string(ended.out))
	if ended.err != nil {
		return out, fmt.Errorf("on %s, `%.200s`: %w\n%s", g.Name, script, ended.err, out)
	}
	return out, nil
}
