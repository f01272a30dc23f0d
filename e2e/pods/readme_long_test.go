//go:build long

package pods

import (
	"fmt"
	"strings"
	"testing"
)

func TestLongREADMEInstallsFromTheFilesOfARelease(t *testing.T) {
	r := newReader(t, "README.md", "## Install")
	blocks := r.blocks()
	expectDamageToBeFound(t, r, blocks[0])

	_, shown := r.run(blocks[0])
	fingerprint := r.Run(fmt.Sprintf("gpg --homedir %q --list-keys --with-colons | grep -m 1 ^fpr | cut -d: -f10", r.signer))
	if !strings.Contains(strings.ReplaceAll(shown, " ", ""), "fingerprint:"+fingerprint) {
		t.Errorf("the check did not show the fingerprint %s:\n%s", fingerprint, shown)
	}
	for _, block := range blocks[1:] {
		_, shown = r.run(block)
	}
	vm := r.BootHost("ledger", "")
	vm.Run(r.PastedLine(shown))
	r.expectTraffic(vm)

	packaged, _ := r.run("dpkg-deb --fsys-tarfile onboarding-agent_*.deb | tar --extract --to-stdout ./usr/bin/onboarding-agent | sha256sum")
	if installed := vm.Run("sha256sum </usr/bin/onboarding-agent"); installed != strings.TrimSpace(packaged) {
		t.Errorf("the VM runs the agent %s, and the release holds %s", installed, packaged)
	}
	for _, command := range []string{"onboarding-plane", "kubectl exec -n onboarding-system deployment/onboarding-plane -- /usr/bin/onboarding-plane"} {
		if got, _ := r.run(command + " version"); !strings.Contains(got, "v"+r.version) {
			t.Errorf("`%s version` printed %s", command, got)
		}
	}
}

// expectDamageToBeFound runs the check on changed copies of the release, in a shell that goes on after a failure, as a terminal's does.
func expectDamageToBeFound(t *testing.T, r *reader, check string) {
	const resum = "; sha256sum onboarding-* >SHA256SUMS"
	for name, damage := range map[string]struct{ script, want string }{
		"a changed chart":               {"echo >>$(ls *.tgz)", ".tgz: FAILED"},
		"an image that is cut short":    {"truncate --size=-1 *plane*.oci.tar", ".oci.tar: FAILED"},
		"a changed command":             {"echo >>$(ls onboarding-plane_*)", "FAILED"},
		"checksums that match a change": {"echo >>$(ls *.tgz)" + resum, "BAD signature"},
		"no signature":                  {"rm SHA256SUMS.asc", "No such file"},
		"the signed checksums of a release candidate": {
			fmt.Sprintf("sed -i 's/%s/&-rc1/' SHA256SUMS; gpg --homedir %q --batch --yes --armor --detach-sign SHA256SUMS", r.version, r.signer), "no properly formatted",
		},
	} {
		stdout, stderr, err := r.try(fmt.Sprintf("cp -r . %[1]q; cd %[1]q; %s; set +e\n%s", t.TempDir(), damage.script, check))
		if err == nil || !strings.Contains(stdout+stderr, damage.want) {
			t.Errorf("with %s the check gave %v, and did not fail with %q:\n%s%s", name, err, damage.want, stdout, stderr)
		}
	}
}
