package e2e

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/programs"
)

// cloneCheckout returns a new clone of what has been committed.
func cloneCheckout(t *testing.T) string {
	t.Helper()
	git, clone := programs.Need(t, "git"), t.TempDir()
	if _, err := os.Stat("../.git"); err != nil {
		programs.Unavailable(t, "this is not a git checkout")
	}
	_, err := programs.Output(exec.CommandContext(t.Context(), git, "clone", "--quiet", "..", clone))
	programs.Check(t, err)
	return clone
}

func runIn(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	out, err := programs.Output(cmd)
	programs.Check(t, err)
	return out
}

func TestMakePackagesIsReproducibleForBothArchitectures(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"make", "dpkg-deb", "rpm"} {
		programs.Need(t, name)
	}
	first, second := cloneCheckout(t), cloneCheckout(t)
	const build = "make packages VERSION=v1.2.3 >&2; cd dist; sha256sum --quiet --check SHA256SUMS; cat SHA256SUMS"
	if sums, again := runIn(t, first, build), runIn(t, second, "umask 077; "+build); sums != again || strings.Count(sums, "onboarding-agent_1.2.3_") != 4 {
		t.Errorf("two builds gave\n%s\nand\n%s", sums, again)
	}
	for _, want := range []struct {
		deb, rpm string
		machine  elf.Machine
	}{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}} {
		name := "dist/onboarding-agent_1.2.3_" + want.deb
		if got := runIn(t, first, "dpkg-deb --field "+name+".deb Architecture; rpm --dbpath $PWD/rpm -qp --qf %{ARCH} "+name+".rpm"); got != want.deb+"\n"+want.rpm {
			t.Errorf("the packages for %s are for %q", want.deb, got)
		}
		runIn(t, first, "dpkg-deb --extract "+name+".deb "+want.deb)
		binary, err := elf.Open(filepath.Join(first, want.deb, "usr/bin/onboarding-agent"))
		programs.Check(t, err)
		dynamic := slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
		if binary.Machine != want.machine || dynamic {
			t.Errorf("the binary for %s is for %s, and dynamic: %t", want.deb, binary.Machine, dynamic)
		}
		programs.Check(t, binary.Close())
	}
}

func TestBinariesFromACloneRunTheMainJob(t *testing.T) {
	t.Parallel()
	programs.Need(t, "make")
	clone, bin := cloneCheckout(t), filepath.Join(t.TempDir(), "bin")
	built, err := binaries()
	programs.Check(t, err)
	_, err = programs.Output(exec.CommandContext(t.Context(), "make", "-C", clone, "build"))
	programs.Check(t, err)
	programs.Check(t, os.Rename(filepath.Join(clone, "bin"), bin))
	// The binaries must need nothing from their source.
	programs.Check(t, os.RemoveAll(clone))
	built.Agent, built.Plane = filepath.Join(bin, "onboarding-agent"), filepath.Join(bin, "onboarding-plane")
	built.AgentCommand, built.PlaneCommand = built.Agent, built.Plane

	private, err := lab.StartWith(t.Context(), built, cluster.IstiodOptions{})
	programs.Check(t, err)
	t.Cleanup(func() { programs.Check(t, private.Close()) })
	m := private.NewMesh(t)
	call, err := startEchoMesh(t, m, lab.PlaneOptions{Download: true}, 1).client.Call()
	if err != nil || call.ServerID != m.Identity("server") || call.ClientID != m.Identity("client") {
		t.Errorf("the call was not over mutual TLS: %+v, %v", call, err)
	}
}
