package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/programs"
)

// blockOf returns the shell or YAML block of a page of the docs that has some text.
func blockOf(t *testing.T, page, text string) string {
	t.Helper()
	content, err := os.ReadFile("../docs/" + page)
	programs.Check(t, err)
	for _, match := range regexp.MustCompile("(?s)```(?:sh|yaml|hcl)\n(.*?)```").FindAllStringSubmatch(string(content), -1) {
		if strings.Contains(match[1], text) {
			return match[1]
		}
	}
	t.Fatalf("docs/%s has no block with %q", page, text)
	return ""
}

// newSigningKey returns a home directory for gpg, and the file of a key that is made in it as the docs say.
func newSigningKey(t *testing.T) (home, file string) {
	t.Helper()
	for _, name := range []string{"gpg", "apt-ftparchive", "createrepo_c"} {
		programs.Need(t, name)
	}
	// The path of a test's own directory is too long for the socket of gpg's agent.
	home, err := os.MkdirTemp("", "gpg") //nolint:usetesting // See above.
	programs.Check(t, err)
	t.Cleanup(func() {
		_, err := programs.Output(exec.Command("gpgconf", "--homedir", home, "--kill", "gpg-agent"))
		programs.Check(t, errors.Join(err, os.RemoveAll(home)))
	})
	runIn(t, home, "export GNUPGHOME=$PWD\n"+blockOf(t, "releases.md", "--quick-generate-key"))
	return home, filepath.Join(home, "signing-key.asc")
}

func TestAptAndDnfInstallOnlyWhatTheReleaseKeyHasSigned(t *testing.T) {
	b := newBootedMesh(t)
	programs.Need(t, "dnf")
	home, key := newSigningKey(t)
	otherHome, _ := newSigningKey(t)
	dir := t.TempDir()
	publish := func(rpmKey, signer string) {
		runIn(t, "..", fmt.Sprintf("NFPM=%q RPM_SIGNING_KEY=%q packaging/package.sh %q %s v1.0.0-rc1 %q; GNUPGHOME=%q packaging/repository.sh %[5]q",
			programs.Need(t, "nfpm"), rpmKey, b.AgentCommand, runtime.GOARCH, dir, signer))
	}
	publish(key, home)
	plane := b.Lab.NewMesh(t).StartPlane(lab.PlaneOptions{Listener: b.listen(), Flags: []string{"--package-dir", dir}})
	ofPage := func(text string) string {
		return strings.ReplaceAll(blockOf(t, "install.md", text), "plane.example.com:15443", plane.Endpoint)
	}

	host := b.boot("apt", noCloud, "")
	host.write("/usr/local/share/ca-certificates/plane.crt", plane.TrustBundle())
	// The host has no way to Debian's servers.
	host.run("update-ca-certificates; rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*")
	host.run(ofPage("apt-get install"))
	host.expect("dpkg-query -W -f '${Version}' onboarding-agent; dpkg --purge onboarding-agent >/dev/null 2>&1", "1.0.0~rc1")

	// Booted hosts have no dnf, so it runs here, on a root directory of its own that holds the first key.
	work := t.TempDir()
	programs.Check(t, os.WriteFile(work+"/ca.pem", []byte(plane.TrustBundle()), 0o600))
	setUp, install, _ := strings.Cut(strings.NewReplacer("sudo ", "", "/etc/yum.repos.d", work, "/etc/pki/rpm-gpg", work).Replace(ofPage("dnf install")), "dnf install")
	runIn(t, work, "export CURL_CA_BUNDLE=ca.pem no_proxy='*'\n"+setUp)
	dnf := func() string {
		return runIn(t, work, `rm -rf root; export HOME=$PWD no_proxy='*'; dnf --installroot $PWD/root --releasever 9 --setopt reposdir=$PWD --setopt sslcacert=$PWD/ca.pem \
			--setopt tsflags=noscripts install `+strings.TrimSpace(install)+` 2>&1 || true; ls root/usr/bin 2>/dev/null | sed 's/^/installed /'`)
	}
	if out := dnf(); !strings.Contains(out, "installed onboarding-agent") {
		t.Fatalf("dnf printed\n%s", out)
	}
	dnfRefuses := func(want string) {
		t.Helper()
		if out := dnf(); !strings.Contains(out, want) || strings.Contains(out, "installed onboarding-agent") {
			t.Errorf("dnf did not refuse with %q:\n%s", want, out)
		}
	}

	t.Log("the plane offers other packages under the same index")
	runIn(t, dir, "for file in *.deb *.rpm; do printf altered | dd of=$file bs=1 seek=100000 conv=notrunc 2>&1; done")
	host.refuses("apt-get clean; apt-get install -y onboarding-agent", "Hash Sum mismatch")
	dnfRefuses("checksum")

	t.Log("the plane offers an index that another key has signed")
	publish(key, otherHome)
	host.refuses("rm -rf /var/lib/apt/lists/*; apt-get update", "is not signed")
	dnfRefuses("repomd.xml GPG signature verification error")

	t.Log("an rpm has no signature of its own")
	publish("", home)
	dnfRefuses("is not signed")
	host.run("test ! -e /usr/bin/onboarding-agent")
}
