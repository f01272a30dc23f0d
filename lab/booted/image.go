// Package booted gives tests hosts that boot a real systemd, as containers on a
// network of their own. A host has no route beyond that network.
package booted

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"

	"mesh.internal/onboarding/lab/programs"
)

const (
	suite    = "bookworm"
	packages = "systemd,systemd-sysv,dbus,cloud-init,curl,ca-certificates,rpm,nftables,iproute2,procps,sudo,systemd-resolved,dnsmasq-base,openssh-server"
	// Only a test that wants these pays for their start.
	customise = `chroot "$1" systemctl disable ssh systemd-resolved`
)

// image returns the root that every host starts from. It is built once, in about a minute.
func image(ctx context.Context) (string, error) {
	cache, err := programs.CacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(suite + packages + customise))
	root := filepath.Join(cache, fmt.Sprintf("debian-%x", sum[:4]))
	return root, programs.Once(ctx, root, "building a Debian root for booted hosts", func(draft string) error {
		mmdebstrap, err := programs.Find(ctx, "mmdebstrap")
		if err != nil {
			return err
		}
		_, err = programs.Output(exec.CommandContext(ctx, mmdebstrap, "--variant=minbase", "--format=directory",
			"--include="+packages, "--customize-hook="+customise, suite, draft))
		return err
	})
}

// personalise writes what sets a host apart from the image into its upper layer.
func personalise(upper string, spec Spec) error {
	files := map[string]string{
		"etc/hostname":    spec.Name + "\n",
		"etc/hosts":       "127.0.0.1 localhost " + spec.Name + "\n",
		"etc/resolv.conf": "",
		"etc/machine-id":  "",
		// Any other data source would look for a real metadata service.
		"etc/cloud/cloud.cfg.d/99-lab.cfg": "datasource_list: [NoCloud]\nlocale: false\nnetwork: {config: disabled}\nssh_genkeytypes: [ed25519]\n",
	}
	if spec.UserData == "" {
		files["etc/cloud/cloud-init.disabled"] = ""
	} else {
		files["var/lib/cloud/seed/nocloud/user-data"] = spec.UserData
		files["var/lib/cloud/seed/nocloud/meta-data"] = "instance-id: " + spec.Name + "\n"
	}
	maps.Copy(files, spec.Files)
	for path, content := range files {
		path = filepath.Join(upper, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
			return err
		}
	}
	return nil
}
