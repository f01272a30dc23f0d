// Package booted gives tests hosts that boot a real systemd, as containers on a
// network of their own. A host has no route beyond that network.
package booted

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"

	"mesh.internal/onboarding/lab/debian"
	"mesh.internal/onboarding/lab/programs"
)

// Image returns the root that every host starts from.
func Image(ctx context.Context) (string, error) {
	return debian.Root{
		Purpose:  "booted hosts",
		Packages: "systemd,systemd-sysv,dbus,cloud-init,curl,ca-certificates,rpm,nftables,iproute2,procps,sudo,systemd-resolved,libnss-resolve,dnsmasq-base,openssh-server,redis-server",
		// Only a test that wants these pays for their start.
		Customise: `chroot "$1" systemctl disable ssh systemd-resolved redis-server; sed -i 's/ resolve \[!UNAVAIL=return\]//' "$1/etc/nsswitch.conf"`,
	}.Build(ctx)
}

// personalise writes what sets a host apart from the image into its upper layer.
func personalise(ctx context.Context, upper string, spec Spec) error {
	if spec.CopyOf != nil {
		if _, err := programs.Output(exec.CommandContext(ctx, "cp", "--archive", "--no-target-directory", spec.CopyOf.disk, upper)); err != nil {
			return err
		}
	}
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
