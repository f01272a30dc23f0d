package identity

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"mesh.internal/onboarding/backoff"
)

const (
	maxPluginOutput      = 64 << 10
	maxPluginDiagnostics = 4 << 10
)

// Plugin is a program that answers one call each time it is run.
type Plugin struct {
	Name string
	// Path defaults to onboarding-agent-NAME-plugin, found on PATH.
	Path string
	Args []string
	// Env holds NAME=value pairs. Of the agent's own environment a plugin gets only PATH.
	Env []string
}

// pluginRunner runs one plugin, within limits of time, output and frequency.
type pluginRunner struct {
	plugin                 Plugin
	account                *syscall.Credential
	timeout                time.Duration
	minBackoff, maxBackoff time.Duration
	log                    *slog.Logger

	mu       sync.Mutex
	failures int
	retryAt  time.Time
}

func newPluginRunner(plugin Plugin, config Config) *pluginRunner {
	plugin.Path = cmp.Or(plugin.Path, "onboarding-agent-"+plugin.Name+"-plugin")
	return &pluginRunner{
		plugin:     plugin,
		account:    config.PluginAccount,
		timeout:    cmp.Or(config.PluginTimeout, 30*time.Second),
		minBackoff: cmp.Or(config.PluginBackoff, time.Second),
		maxBackoff: cmp.Or(config.PluginMaxBackoff, 15*time.Second),
		log:        config.Log,
	}
}

// call runs the plugin and hands its reply to accept, whose error counts as the plugin's.
func call[Reply any](ctx context.Context, p *pluginRunner, service, method string, request map[string]string, accept func(Reply) error) error {
	p.mu.Lock()
	wait := time.Until(p.retryAt)
	p.mu.Unlock()
	backoff.Sleep(ctx, wait)

	output, err := p.run(ctx, service, method, request)
	if err == nil {
		var reply Reply
		// The decoder's error could quote a secret.
		err = errors.New("its output is not the JSON reply to " + method)
		if json.Unmarshal(output, &reply) == nil {
			err = accept(reply)
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		p.failures, p.retryAt = 0, time.Time{}
		return nil
	}
	p.retryAt = time.Now().Add(backoff.Delay(p.failures, p.minBackoff, p.maxBackoff))
	p.failures++
	return fmt.Errorf("plugin %s (%s) failed: %w", p.plugin.Name, p.plugin.Path, err)
}

func (p *pluginRunner) run(ctx context.Context, service, method string, request map[string]string) ([]byte, error) {
	input, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ctx, cancel := context.WithTimeoutCause(ctx, p.timeout, fmt.Errorf("it did not answer within %s (settings.connection.timeout)", p.timeout))
	defer cancel()
	stdout := &cappedBuffer{limit: maxPluginOutput, full: func() { stop(fmt.Errorf("it wrote more than %d bytes", maxPluginOutput)) }}
	stderr := &cappedBuffer{limit: maxPluginDiagnostics, full: func() {}}

	command := exec.CommandContext(ctx, p.plugin.Path, p.plugin.Args...)
	command.Env = append([]string{"PATH=" + os.Getenv("PATH")}, p.plugin.Env...)
	command.Env = append(command.Env, "PLUGIN_NAME="+p.plugin.Name, "RPC_SERVICE_NAME="+service, "RPC_METHOD_NAME="+method)
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(input), stdout, stderr
	command.SysProcAttr = &syscall.SysProcAttr{Credential: p.account, Setsid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	// A child that the plugin leaves behind may hold its output open.
	command.WaitDelay = time.Second
	err = command.Run()

	if text := strings.TrimSpace(string(stderr.data)); text != "" {
		p.log.Info("plugin wrote to standard error", "plugin", p.plugin.Name, "text", text)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return stdout.data, nil
	}
	if message := statusMessage(stdout.data); message != "" {
		return nil, fmt.Errorf("%w: %.300q", err, message)
	}
	return nil, err
}

// statusMessage finds the google.rpc.Status that ends a failed plugin's output,
// where part of a reply may come before it.
func statusMessage(output []byte) string {
	const maxCandidates = 32
	for end, tried := len(output), 0; tried < maxCandidates; tried++ {
		end = bytes.LastIndexByte(output[:end], '{')
		if end < 0 {
			break
		}
		var status struct{ Message string }
		if json.Unmarshal(output[end:], &status) == nil {
			return status.Message
		}
	}
	return ""
}

// cappedBuffer keeps the start of what is written to it.
type cappedBuffer struct {
	data  []byte
	limit int
	full  func()
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	room := b.limit - len(b.data)
	b.data = append(b.data, p[:min(len(p), room)]...)
	if len(p) > room {
		b.full()
	}
	return len(p), nil
}
