package node

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

func startNode(t *testing.T) *Node {
	programs.NeedRoot(t, "make a node")
	n, err := Start(t.Context(), filepath.Join(t.TempDir(), "onboarding-"+t.Name()))
	programs.Check(t, err)
	return n
}

func TestNodeCannotChangeThisMachine(t *testing.T) {
	n := startNode(t)
	defer func() { programs.Check(t, n.Close()) }()
	for script, want := range map[string]string{
		"hostname; ls /sys/class/net":                           "node\nlo",
		"touch /etc/only-in-the-node; ls /etc/only-in-the-node": "/etc/only-in-the-node",
		"test -w /proc/sys/vm/swappiness || echo read-only":     "read-only",
		"findmnt --noheadings --output OPTIONS /sys | cut -c-2": "ro",
	} {
		if got, err := n.Run(t.Context(), script); got != want {
			t.Errorf("`%s` printed %q, %v; want %q", script, got, err, want)
		}
	}
	for _, root := range []string{"/", n.spec.Root} {
		if _, err := os.Stat(filepath.Join(root, "etc/only-in-the-node")); err == nil {
			t.Errorf("the node wrote to %s", root)
		}
	}
}

func TestMachineThatCannotRunANodeIsToldInOneLine(t *testing.T) {
	n := startNode(t)
	programs.Check(t, n.Close())
	for capability, want := range map[string]string{"sys_admin": "the node needs new namespaces", "net_admin": "the node needs veth devices"} {
		script := filepath.Join(t.TempDir(), "node")
		programs.Check(t, os.WriteFile(script, []byte("#!/bin/sh\nexec setpriv --bounding-set -"+capability+" "+n.program+` "$@"`), 0o755))
		err := (&Node{program: script, spec: n.spec}).start()
		if !errors.Is(err, programs.ErrUnsupported) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("without %s: got %v, want one line with %q", capability, err, want)
		}
	}
}

func TestPathThatWouldBreakAMountIsRefused(t *testing.T) {
	programs.NeedRoot(t, "make a node")
	if _, err := Start(t.Context(), filepath.Join(t.TempDir(), "a,b")); err == nil || !strings.Contains(err.Error(), "set TMPDIR") {
		t.Errorf("got %v, want the setting to change", err)
	}
}
