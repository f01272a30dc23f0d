package booted

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"mesh.internal/onboarding/lab/process"
)

// Shared is where a host sees Spec.Share.
const Shared = "/mnt"

// Spec describes a host before its first boot.
type Spec struct {
	Name string
	// UserData is for cloud-init, which does not run without it.
	UserData string
	// Files maps paths under /etc to their contents.
	Files map[string]string
	// Share is a directory of this machine for the host to read.
	Share string
	// CopyOf is a host whose disk this one starts with, as from an image.
	CopyOf *Host
}

// Place is where a host runs. Its paths are as the commands after Enter see them.
type Place struct {
	Group *process.Group
	// Enter goes before the command that boots the host.
	Enter []string
	// Network is the file of a network namespace whose eth0 has Address.
	Network string
	Address netip.Addr
	// Cgroups are the host's own directories in the hierarchies that systemd manages.
	// Two hosts in one cgroup would take each other's services for their own.
	Cgroups []string
}

// Host is a booted Debian system.
type Host struct {
	Name    string
	Address netip.Addr

	machine *process.Process
	// disk holds the files in which the host differs from the image.
	disk string
}

// boot runs in a mount namespace of its own, so that its mounts end with the host.
// Its arguments are the cgroups to join, which it first clears of an earlier boot's.
const boot = `
for cgroup; do mkdir -p "$cgroup"; find "$cgroup" -mindepth 1 -type d -delete; echo $$ >"$cgroup/cgroup.procs"; done
mount -t overlay overlay -o "lowerdir=$IMAGE,upperdir=$DIR/upper,workdir=$DIR/work" "$DIR/root"
mount -t tmpfs tmpfs /run
exec systemd-nspawn --directory "$DIR/root" --machine "$NAME" --boot --register=no --keep-unit --console=passive \
	--network-namespace-path "$NETWORK" --capability=CAP_NET_ADMIN --resolv-conf=off --timezone=off --link-journal=no ${SHARE:+--bind-ro "$SHARE"}
`

// Boot starts a host and returns once its systemd answers.
func (p Place) Boot(ctx context.Context, spec Spec) (*Host, error) {
	image, err := Image(ctx)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(p.Group.Dir, "host-"+p.Address.String())
	// It holds the host's token and key.
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	for _, layer := range []string{"upper", "work", "root"} {
		if err := os.MkdirAll(filepath.Join(dir, layer), 0o755); err != nil {
			return nil, err
		}
	}
	host := &Host{Name: spec.Name, Address: p.Address, disk: filepath.Join(dir, "upper")}
	if err := personalise(ctx, host.disk, spec); err != nil {
		return nil, err
	}
	// As a VM can, the host may change the kernel's settings for its own network.
	env := []string{"IMAGE=" + image, "DIR=" + dir, "NAME=" + spec.Name, "NETWORK=" + p.Network, "SYSTEMD_NSPAWN_API_VFS_WRITABLE=network"}
	if spec.Share != "" {
		env = append(env, "SHARE="+spec.Share+":"+Shared)
	}
	host.machine, err = p.Group.Start(ctx, process.Spec{
		Name: spec.Name, Env: env,
		Command: slices.Concat(p.Enter, []string{"unshare", "--mount", "sh", "-ec", boot, "sh"}, p.Cgroups),
	})
	if err != nil {
		return nil, err
	}
	return host, host.awaitSystemd(ctx)
}

// PowerOff cuts the host's power.
func (h *Host) PowerOff() { h.machine.KillAll() }

func (h *Host) awaitSystemd(ctx context.Context) error {
	return process.Await(ctx, func(ctx context.Context) error {
		_, err := h.Run(ctx, "systemctl is-active basic.target")
		return err
	})
}

// Reboot shuts the host down as `reboot` does, and boots it again.
func (h *Host) Reboot(ctx context.Context) error {
	// The shutdown may end the command that asked for it.
	_, asked := h.Run(ctx, "systemctl --no-block reboot")
	if _, err := h.machine.Wait(ctx); err != nil {
		return errors.Join(err, asked)
	}
	if err := h.machine.Start(ctx); err != nil {
		return err
	}
	return h.awaitSystemd(ctx)
}

// Run runs a shell script as root on the host, and returns all that it printed, trimmed.
func (h *Host) Run(ctx context.Context, script string) (string, error) {
	init, err := h.init()
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, process.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "nsenter", "--target", init, "--all", "--root", "--wd", "/bin/sh", "-ec", script)
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root"}
	cmd.WaitDelay = process.Patience / 60
	raw, err := cmd.CombinedOutput()
	out := strings.TrimSpace(string(raw))
	if err != nil {
		return out, fmt.Errorf("on %s, `%.200s`: %w\n%s", h.Name, script, err, out)
	}
	return out, nil
}

// init returns the process id of the host's systemd. Until nspawn's child has
// become systemd it may still see this machine, and must not be entered.
func (h *Host) init() (string, error) {
	for pids := []string{strconv.Itoa(h.machine.PID())}; len(pids) > 0; pids = pids[1:] {
		if name, _ := os.ReadFile("/proc/" + pids[0] + "/comm"); string(name) == "systemd\n" {
			return pids[0], nil
		}
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%s/task/%[1]s/children", pids[0]))
		pids = append(pids, strings.Fields(string(children))...)
	}
	return "", fmt.Errorf("%s is not running:\n%s", h.Name, h.machine.Tail(20))
}
