package pods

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

	"mesh.internal/onboarding/lab/podcluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// reader follows a page of the manual, with the files of a release and no source tree.
type reader struct {
	*podcluster.Mesh
	t             *testing.T
	text, version string
	// files holds the release, and signer is the home directory of the gpg that signed it.
	files, signer  string
	home, checkout string
}

// newReader makes the release that a page names. It reads from a heading to the next of the same level.
func newReader(t *testing.T, page, heading string) *reader {
	for _, name := range []string{"gpg", "apt-ftparchive", "createrepo_c", "skopeo"} {
		programs.Need(t, name)
	}
	checkout, err := programs.Checkout()
	programs.Check(t, err)
	content, err := os.ReadFile(filepath.Join(checkout, page))
	programs.Check(t, err)
	_, text, _ := strings.Cut(string(content), heading+"\n")
	text, _, _ = strings.Cut(text, "\n"+strings.Fields(heading)[0]+" ")

	r := &reader{Mesh: sharedCluster(t).MeshIn(t, "shop"), t: t, text: text, checkout: checkout, signer: newGPGHome(t), home: newGPGHome(t)}
	r.RemovePlaneAtEnd()
	// Another page may have used the namespace.
	r.Run(fmt.Sprint("kubectl wait --for delete namespace/shop --timeout ", process.Patience))
	r.version = r.find(`(?m)^version=(.*)`)
	dist := t.TempDir()
	r.files = filepath.Join(dist, "release")
	r.Run(fmt.Sprintf(`export GNUPGHOME=%q; gpg --batch --passphrase '' --quick-generate-key releases rsa2048 sign never
		gpg --armor --export-secret-keys >"$GNUPGHOME/key.asc"`, r.signer))
	// Other platforms would only cost time. Nothing answers at the chart's own repository.
	r.Check(programs.Make(t.Context(), checkout, "release", "VERSION=v"+r.version, "SIGNING_KEY="+r.signer+"/key.asc",
		"IMAGE_REPOSITORY=published.invalid/onboarding-plane", "DIST="+dist, "ARCHES="+runtime.GOARCH, "PLATFORMS="))
	// One file carries the shell's variables from block to block.
	r.Check(os.WriteFile(filepath.Join(r.home, "variables"), nil, 0o600))
	return r
}

func newGPGHome(t *testing.T) string {
	home, err := os.MkdirTemp("", "gpg") //nolint:usetesting // The path of a test's own directory is too long for the socket of gpg's agent.
	programs.Check(t, err)
	t.Cleanup(func() {
		_, err := programs.Output(exec.Command("gpgconf", "--homedir", home, "--kill", "gpg-agent"))
		programs.Check(t, errors.Join(err, os.RemoveAll(home)))
	})
	return home
}

// find returns the first group of a pattern in the text.
func (r *reader) find(pattern string) string {
	r.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(r.text)
	if match == nil {
		r.t.Fatalf("the page no longer has %s", pattern)
	}
	return match[1]
}

// blocks returns the shell commands of the text, with this machine's architecture.
func (r *reader) blocks() (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(r.text, -1) {
		blocks = append(blocks, strings.ReplaceAll(match[1], "linux_amd64", "linux_"+runtime.GOARCH))
	}
	return blocks
}

// try runs a block on the workstation. Helm gets one more value, since the lab's registry has a private root.
func (r *reader) try(block string) (stdout, stderr string, err error) {
	cmd := r.Shell(r.t.Context(), fmt.Sprintf(`helm() { command helm "$@" %s; }
		set -a; HOME=%q; GNUPGHOME=$HOME; REGISTRY_AUTH_FILE=$HOME/auth.json; . ~/variables; trap 'export -p >~/variables' EXIT
		cd %q; mount -t tmpfs hidden %q
		%s`, r.Current.RegistryRootValues, r.home, r.files, r.checkout, block))
	var out, complaint strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &complaint
	err = cmd.Run()
	return out.String(), complaint.String(), err
}

// run is try for a block that must succeed.
func (r *reader) run(block string) (stdout, stderr string) {
	r.t.Helper()
	stdout, stderr, err := r.try(block)
	if err != nil {
		r.t.Fatalf("%s\n%v\n%s%s", block, err, stdout, stderr)
	}
	return stdout, stderr
}

// expectTraffic has a pod call each VM where the page says, and each VM call the pod, under STRICT mutual TLS.
func (r *reader) expectTraffic(vms ...*podcluster.Workload) {
	r.t.Helper()
	address := r.find("reach the VM at `(.*?)`")
	r.Protect()
	r.AddPod("web", "")
	pod := r.Pod("web")
	for _, vm := range vms {
		if call := pod.AwaitCall(address, vm.Name); call.ClientID != r.Identity("web") || call.ServerID != r.Identity("ledger") {
			r.t.Errorf("the pod's call was %+v", call)
		}
		if call := vm.AwaitCall(r.Address("web", podcluster.HTTPPort), "web"); call.ClientID != r.Identity("ledger") || call.ServerID != r.Identity("web") {
			r.t.Errorf("the call of %s was %+v", vm.Name, call)
		}
	}
}
