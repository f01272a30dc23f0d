package account_test

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/sidecar/account"
)

func TestRootWithNoCapabilityKeepsItsAccountOnlyInAContainer(t *testing.T) {
	programs.NeedRoot(t, "change accounts")
	expect := func(container string, wantRoot bool) {
		t.Helper()
		t.Setenv("container", container)
		found, err := account.Lookup(account.Probe)
		if err != nil || (found.UID == 0) != wantRoot || (found.Credential() == nil) != wantRoot {
			t.Errorf("with container=%s, probes run as %+v: %v", container, found, err)
		}
	}
	expect("oci", false)
	// Capabilities belong to a thread, and this one ends with the test.
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	programs.Check(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))
	expect("oci", true)
	expect("", false)
}

func TestSidecarMayOpenAContainersLogByName(t *testing.T) {
	programs.NeedRoot(t, "change accounts")
	sidecar, err := account.Lookup(account.Sidecar)
	programs.Check(t, err)
	for container, opens := range map[string]bool{"": false, "oci": true} {
		t.Setenv("container", container)
		reader, writer, err := os.Pipe()
		programs.Check(t, err)
		sidecar.ShareLog(writer)
		cmd := exec.CommandContext(t.Context(), "sh", "-c", "echo >/dev/stdout")
		cmd.Dir, cmd.Stdout, cmd.SysProcAttr = "/", writer, &syscall.SysProcAttr{Credential: sidecar.Credential()}
		if err := cmd.Run(); (err == nil) != opens {
			t.Errorf("with container=%s, opening /dev/stdout gave %v", container, err)
		}
		_, _ = reader.Close(), writer.Close()
	}
}
