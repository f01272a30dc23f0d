// Package qemu boots Debian on a kernel of its own, for what a container cannot show: SELinux,
// cgroup v2, real firewalls and Docker, and a power cut that loses what was not synced.
// A guest's one cable leads into a network namespace of the test's.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing/fstest"
	"time"

	"golang.org/x/crypto/ssh"

	"mesh.internal/onboarding/lab/netns"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// A guest has Address, so a namespace takes one guest. The namespace has Gateway, which is the guest's router and DNS server.
const (
	Address = "10.200.0.2"
	Gateway = "10.200.0.1"
)

// Disk is the device of a guest's root file system, which is ext4.
const Disk = "/dev/nvme0n1"

// Patience bounds a boot, a command and a wait. Emulation on a busy machine is that slow.
const Patience = 10 * time.Minute

// Spec describes a guest before its first boot.
type Spec struct {
	Name string
	// UserData is for cloud-init, which runs its bootcmd, write_files and runcmd.
	UserData string
	// SELinux boots with Debian's policy enforcing, in place of AppArmor.
	SELinux bool
}

// Guest is a virtual machine. Run and Copy may be called concurrently, but not with PowerOn or CutPower.
type Guest struct {
	Name string

	machine *process.Process
	network *netns.Namespace
	login   *ssh.ClientConfig
	shell   *ssh.Client
}

// Boot starts a guest, and returns once it takes commands. cloud-init may still be running. The guest ends with the group.
func Boot(ctx context.Context, group *process.Group, network *netns.Namespace, spec Spec) (*Guest, error) {
	if runtime.GOARCH != "amd64" {
		return nil, fmt.Errorf("%w: the lab's virtual machines are amd64, and run this machine's programs", programs.ErrUnsupported)
	}
	emulator, emulatorErr := programs.Find(ctx, "qemu-system-x86_64")
	imager, imagerErr := programs.Find(ctx, "qemu-img")
	_, mkfsErr := programs.Find(ctx, "mkfs.ext4")
	if err := errors.Join(emulatorErr, imagerErr, mkfsErr); err != nil {
		return nil, err
	}
	base, err := image(ctx)
	if err != nil {
		return nil, err
	}
	g := &Guest{Name: spec.Name, network: network}
	if g.login, err = login(base); err != nil {
		return nil, err
	}
	// It holds the guest's token and key.
	dir := filepath.Join(group.Dir, "guest-"+spec.Name)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	kernel, disk, seed := filepath.Join(base, "kernel"), filepath.Join(dir, "disk"), filepath.Join(dir, "seed")
	_, diskErr := programs.Output(exec.CommandContext(ctx, imager, "create", "-f", "qcow2", "-F", "raw", "-b", filepath.Join(base, "disk"), disk))
	seedErr := os.CopyFS(seed, fstest.MapFS{
		"user-data": {Data: []byte(spec.UserData)},
		"meta-data": {Data: fmt.Appendf(nil, "instance-id: %s\nlocal-hostname: %[1]s\n", spec.Name)},
	})
	if err := errors.Join(diskErr, seedErr); err != nil {
		return nil, err
	}
	network.Shell("ip tuntap add guest mode tap; ip address add " + Gateway + "/24 dev guest; ip link set guest up")
	g.machine, err = group.Start(ctx, process.Spec{Name: spec.Name, Command: slices.Concat(network.Enter(), []string{
		emulator, "-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio",
		"-accel", accelerator(ctx, emulator, kernel), "-cpu", "max", "-smp", "1", "-m", "2G",
		"-kernel", kernel, "-append", commandLine(spec),
		// The kernel has NVMe built in, and so needs no initrd.
		"-drive", "id=disk,if=none,format=qcow2,file=" + disk, "-device", "nvme,drive=disk,serial=disk",
		"-drive", "if=virtio,driver=vvfat,read-only=on,label=CIDATA,dir=" + seed,
		"-nic", "tap,model=virtio-net-pci,ifname=guest,script=no,downscript=no", "-device", "virtio-rng-pci",
	})})
	if err != nil {
		return nil, err
	}
	return g, g.awaitBoot(ctx, 0)
}

// accelerator tries KVM on the kernel alone, which ends at once for want of a disk.
// Inside another virtual machine /dev/kvm may open, and yet run no guest.
func accelerator(ctx context.Context, emulator, kernel string) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	console, _ := programs.OutputWhileAlive(exec.CommandContext(ctx, emulator, "-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio",
		"-accel", "kvm", "-cpu", "max", "-m", "256M", "-no-reboot", "-kernel", kernel, "-append", "console=ttyS0 quiet panic=-1"))
	if strings.Contains(console, "Unable to mount root fs") {
		return "kvm"
	}
	return "tcg"
}

func commandLine(spec Spec) string {
	// The kernel would write a file back within half a minute, and so hide a missing sync from a slow test.
	line := "root=" + Disk + " rootwait rw console=ttyS0 loglevel=5 net.ifnames=0 mitigations=off sysctl.vm.dirty_writeback_centisecs=0 sysctl.vm.dirty_background_ratio=50 sysctl.vm.dirty_ratio=60"
	// On a busy machine, an emulated boot outlasts systemd's 90 seconds.
	line += " systemd.default_device_timeout_sec=600 systemd.default_timeout_start_sec=600"
	// With several requests in flight, the emulated disk can stop answering, as when a boot replays the journal. This depth allows one.
	line += " nvme.io_queue_depth=2"
	// The console then says how far a boot has come.
	line += " systemd.show_status=yes"
	if spec.SELinux {
		line += " security=selinux enforcing=1"
	}
	return line
}

// CutPower kills QEMU. The guest loses all that it has not synced, however long ago it was written.
func (g *Guest) CutPower() {
	g.machine.KillAll()
	_ = g.shell.Close() // Its other end has gone.
}

// PowerOn boots the same disk again after CutPower, and returns once the guest takes commands.
func (g *Guest) PowerOn(ctx context.Context) error {
	printed := len(g.machine.Log())
	if err := g.machine.Start(ctx); err != nil {
		return err
	}
	return g.awaitBoot(ctx, printed)
}

// awaitBoot resets a guest, once, that hangs before it has mounted its disks. No unit of the agent starts
// that early, so the reset hides no fault of the agent. printed is the length of the console's log before this boot.
func (g *Guest) awaitBoot(ctx context.Context, printed int) error {
	early, cancel := context.WithTimeout(ctx, Patience/2)
	defer cancel()
	err := g.Await(early, func(context.Context) error {
		if !strings.Contains(g.machine.Log()[printed:], "local-fs.target") {
			return errors.New("the disks are not mounted")
		}
		return nil
	})
	if err != nil && ctx.Err() == nil && g.machine.Running() {
		fmt.Fprintf(os.Stderr, "lab: resetting %s, which hangs early in its boot:\n%s\n", g.Name, g.machine.Tail(20))
		g.machine.KillAll()
		err = g.machine.Start(ctx)
	}
	if err != nil {
		return err
	}
	return g.connect(ctx)
}
