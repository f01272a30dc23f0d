package qemu

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"mesh.internal/onboarding/lab/debian"
	"mesh.internal/onboarding/lab/programs"
)

// configure runs in the image's root.
const configure = `
# Any other data source would look for a real metadata service.
cat >/etc/cloud/cloud.cfg.d/99-lab.cfg <<END
datasource_list: [NoCloud]
network: {config: disabled}
users: []
cloud_init_modules: [bootcmd, write-files, set_hostname]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts-user]
END
cat >/etc/systemd/network/eth0.network <<END
[Match]
Name=eth0
[Network]
Address=` + Address + `/24
Gateway=` + Gateway + `
DNS=` + Gateway + `
LinkLocalAddressing=no
IPv6AcceptRA=no
LLMNR=no
END
echo '127.0.0.1 localhost' >/etc/hosts
: >/etc/machine-id
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
rm -f /etc/apt/sources.list /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/99mmdebstrap

ssh-keygen -q -t ed25519 -N '' -f /root/key
install -D -m 600 /root/key.pub /root/.ssh/authorized_keys

# Debian's SELinux policy lets cloud-init neither mount its seed nor enable itself by its generator.
echo '/dev/vda1 /media vfat ro,x-systemd.device-timeout=0,x-systemd.before=cloud-init-local.service 0 0' >/etc/fstab
mkdir -p /var/lib/cloud/seed; ln -s /media /var/lib/cloud/seed/nocloud
rm /usr/lib/systemd/system-generators/cloud-init-generator
systemctl add-wants multi-user.target cloud-init.target
systemctl enable systemd-networkd systemd-resolved
# Only a test that wants these pays for their start.
systemctl disable docker.service docker.socket containerd firewalld
systemctl mask apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service getty.target user@.service

setfiles -F -m -e /proc /etc/selinux/default/contexts/files/file_contexts /
`

// pack runs in a mount namespace of its own, and leaves the cached root as it is.
const pack = `
mkdir upper work root
mount -t overlay overlay -o "lowerdir=$ROOT,upperdir=upper,workdir=work" root
mount -t proc -o ro proc root/proc
chroot root sh -ec "$CONFIGURE"
umount root/proc
mv root/root/key key
cp root/etc/ssh/ssh_host_ed25519_key.pub host.pub
cp root/boot/vmlinuz-* kernel
mkfs.ext4 -q -E lazy_itable_init=0 -d root disk 4G
umount root
rm -rf upper work root
`

// image returns a directory of the cache with what every guest starts from: kernel and disk, and key and host.pub for SSH.
func image(ctx context.Context) (string, error) {
	root, err := debian.Root{
		Purpose: "virtual machines",
		Packages: "linux-image-cloud-amd64,initramfs-tools,systemd,systemd-sysv,udev,dbus,cloud-init,openssh-server,curl,ca-certificates,iproute2,procps,nftables,iptables," +
			"systemd-resolved,libnss-resolve,selinux-policy-default,policycoreutils,auditd,apparmor,firewalld,ufw,docker.io,busybox-static,dmsetup",
	}.Build(ctx)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(configure + pack))
	dir := fmt.Sprintf("%s-disk-%x", root, sum[:4])
	return dir, programs.Once(ctx, dir, "making a disk for virtual machines", func(draft string) error {
		if err := os.Mkdir(draft, 0o700); err != nil {
			return err
		}
		cmd := exec.CommandContext(ctx, "unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", pack)
		cmd.Dir, cmd.Env = draft, []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "ROOT=" + filepath.Clean(root), "CONFIGURE=" + configure}
		_, err := programs.OutputWhileAlive(cmd)
		return err
	})
}
