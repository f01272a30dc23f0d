//go:build long

package e2e

import (
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

// It is long because it compiles the plane for five platforms.
func TestLongMakeReleaseLeavesWhatTheDocsList(t *testing.T) {
	for _, name := range []string{"make", "mmdebstrap", "rpm", "skopeo"} {
		programs.Need(t, name)
	}
	home, key := newSigningKey(t)
	clone := cloneCheckout(t)
	for settings, want := range map[string]string{
		"VERSION=1.2": "give one such as", "VERSION=v1.2.3": "SIGNING_KEY names no file", "VERSION=v1.2.3 SIGNING_KEY=README.md": "gpg cannot sign",
		"VERSION=v1.2.3 IMAGE_REPOSITORY=registry.invalid/plane:1": "with no tag",
	} {
		if _, err := programs.Output(exec.Command("sh", "-c", "make -C $0 release "+settings, clone)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %s: %v, want %q", settings, err, want)
		}
	}
	runIn(t, clone, "cp "+key+" .; umask 077\n"+blockOf(t, "releases.md", "make release"))
	dir, helm := clone+"/dist/release", programs.Need(t, "helm")
	runIn(t, dir, "export GNUPGHOME="+home+"\n"+blockOf(t, "releases.md", "--verify"))

	const want = `SHA256SUMS SHA256SUMS.asc onboarding-1.2.3.cdx.json onboarding-agent-1.2.3.oci.tar onboarding-agent.asc
		onboarding-agent_1.2.3_amd64.deb onboarding-agent_1.2.3_amd64.rpm onboarding-agent_1.2.3_arm64.deb onboarding-agent_1.2.3_arm64.rpm
		onboarding-plane-1.2.3.oci.tar onboarding-plane-1.2.3.tgz onboarding-plane_1.2.3_darwin_amd64 onboarding-plane_1.2.3_darwin_arm64
		onboarding-plane_1.2.3_linux_amd64 onboarding-plane_1.2.3_linux_arm64 onboarding-plane_1.2.3_windows_amd64.exe repository`
	if got := runIn(t, dir, "LC_ALL=C ls | xargs"); strings.TrimSpace(got) != strings.Join(strings.Fields(want), " ") {
		t.Errorf("the release holds %s", got)
	}
	unpack := "skopeo --insecure-policy --override-arch arm64 copy --quiet oci-archive:onboarding-plane-1.2.3.oci.tar dir:../copy; mkdir ../root; " +
		"for layer in ../copy/*; do tar -xzf $layer -C ../root 2>/dev/null || true; done; "
	for _, architecture := range []string{"amd64", "arm64"} {
		runIn(t, clone, "mkdir agent-"+architecture+"; cd agent-"+architecture+"; skopeo --insecure-policy --override-arch "+architecture+
			" copy --quiet oci-archive:../dist/release/onboarding-agent-1.2.3.oci.tar dir:copy; for layer in copy/*; do tar -xzf $layer 2>/dev/null || true; done; "+
			"dpkg-deb --extract ../dist/release/*_"+architecture+".deb package; cmp usr/bin/onboarding-agent package/usr/bin/onboarding-agent; "+
			"ls lib/*/libc.so.6; grep -x 'Architecture: "+architecture+"' var/lib/dpkg/status.d/libc6")
	}
	for script, want := range map[string]string{
		"./onboarding-plane_1.2.3_linux_" + runtime.GOARCH + " version":                                                                "v1.2.3",
		"go version -m *_darwin_arm64":                                                                                                 "GOOS=darwin",
		helm + " template onboarding-plane-1.2.3.tgz --set advertise.host=a --set 'namespaces={a}'":                                    "registry.example.com/onboarding-plane:1.2.3",
		"cat onboarding-1.2.3.cdx.json":                                                                                                `"purl": "pkg:golang/google.golang.org/grpc@v1.`,
		"grep -c ^Package: repository/Packages":                                                                                        "2",
		"rpm --dbpath $PWD/../rpm --import *agent.asc; rpm --dbpath $PWD/../rpm --checksig *.rpm":                                      "arm64.rpm: digests signatures OK",
		unpack + "cmp ../root/usr/bin/onboarding-plane *_linux_arm64; diff -rs repository ../root/usr/share/onboarding-plane/packages": "InRelease are identical",
	} {
		if got := runIn(t, dir, script); !strings.Contains(got, want) {
			t.Errorf("`%s` printed %.2000s, without %q", script, got, want)
		}
	}
}
