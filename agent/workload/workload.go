// Package workload is the agent's middle level: one identity in the mesh. It
// holds the boot config, gives the lifecycle machine its facts, and carries out
// what the machine decides, on the sidecar, the capture rules, the tunnel and the probe.
package workload

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"time"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/link"
	"mesh.internal/onboarding/agent/sidecar"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/agent/task"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/account"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/runner"
	"mesh.internal/onboarding/sidecar/versions"
)

// Options are fixed for a workload's life.
type Options struct {
	// Name is empty for a whole host. Any other workload has a network namespace and accounts of its own.
	Name     string
	Dir      state.Dir
	Settings config.Agent
	Account  account.Account
	// Runners has one for each slot.
	Runners []runner.Runner
	// Systemd says that the sidecar's output is in the journal.
	Systemd bool
	// Blocked says that the configuration or the state is unusable, so that the workload can only be taken out.
	Blocked bool
	// BinaryLost asks the host to get a package again, whose program has gone from the disk.
	BinaryLost func(digest string)
	Log        *slog.Logger
}

// Stored is what an earlier agent left.
type Stored struct {
	Boot    state.Boot
	Cordons []string
	// Lost says that the boot state was damaged, so that nothing tells what is in place.
	Lost bool
	// Running are the slots in which a sidecar is alive.
	Running []uint8
}

// Host is what a workload is told of its host at each turn.
type Host struct {
	// Exit says why the workload should be out of the mesh, if it should.
	Exit string
	// Leaving says that the exit is for good, so that no port stays closed.
	Leaving bool
	// AwaitsSignal and KilledAt are those of lifecycle.Facts.
	AwaitsSignal bool
	KilledAt     time.Time
	// InService says that the cloud has no objection to the host's serving.
	InService bool
	// DiskProblem says why the state cannot be stored, if it cannot.
	DiskProblem string
	// JoinedDefaults is the version of the defaults that was current when the host joined.
	JoinedDefaults uint32
	// Local is nil until the host's addresses are known.
	Local *bootfiles.Local
	// LostAddresses have gone from its interfaces.
	LostAddresses []string
	// Binaries holds the outcome of getting each package, by its digest.
	Binaries map[string]Binary
	Link     Link
	Network  Network
}

// Network is what the host knows of a workload's network namespace. It is the zero value for a whole host.
type Network struct {
	// ID is 0 until the namespace is there, and changes when it is made again.
	ID uint64
	// Problem says why no request can reach the application in there, and Pending that this is not known yet.
	Problem string
	Pending bool
}

// Binary is a sidecar on the disk, or the reason why it is not there.
type Binary struct {
	versions.Sidecar
	Problem string
	// OnDisk is false with a problem, and while a program that has gone is fetched again.
	OnDisk bool
}

// Link is the host's link, as far as it concerns a workload.
type Link struct {
	// Tried says that the plane has answered, or that an attempt has failed.
	Tried bool
	// Connected says that the link is up, and Unreachable that its last attempt failed.
	Connected, Unreachable bool
	// Barred says that the plane has put the host out.
	Barred bool
	// Withdrawn and Deregistered say that the plane has confirmed the workload's last word.
	Withdrawn, Deregistered bool
	Standing                *onboardingv1.Standing
	Permit                  *onboardingv1.Permit
	// Tunnel is nil until the host has a key. TunnelID changes whenever it does.
	Tunnel   func(ctx context.Context, to link.Destination, conn net.Conn, opened func()) error
	TunnelID int
}

// Workload is one identity in the mesh.
type Workload struct {
	options Options
	network netns.Namespace
	tasks   *task.Set
	machine *lifecycle.Machine
	host    Host
	boot    state.Boot
	cordons []string

	offer   offer
	capture captureState
	probe   probeState
	inbound inboundState

	swap swapState
	// shareErr says why the application does not have the certificate.
	shareErr error
	// unshared says that its copy is known to be gone.
	unshared bool

	slots [bootfiles.Slots]slot
	// sidecar is the one in the active slot.
	sidecar *sidecar.Sidecar
	// numbered counts the sidecars so far.
	numbered int
	// earlierCrashes counts those of the sidecars before the present one.
	earlierCrashes int
	earlierExit    *control.Exit
	// stopped says that the drain has ended, and stopErr why the sidecar still runs.
	stopped bool
	stopErr error
}

// New returns a workload that takes over from what is stored.
func New(loop *task.Loop, options Options, stored Stored) *Workload {
	w := &Workload{
		options: options, network: netns.Of(options.Name), tasks: loop.NewSet(), machine: lifecycle.New(stored.Boot.Sidecars, stored.Running, time.Now()),
		boot: stored.Boot, cordons: stored.Cordons, capture: captureState{unrecorded: stored.Lost},
	}
	w.openSlots(loop, stored.Running)
	return w
}

// Decide steps the machine. What Boot then returns must be stored before Act.
func (w *Workload) Decide(host Host) {
	m, run, swaps, tried := w.machine, w.machine.Run, w.machine.Swaps, w.machine.NewProbe
	w.host = host
	m.Step(w.facts())
	if m.Run != run {
		for i := range w.slots {
			w.renew(&w.slots[i], false)
		}
		w.stopped, w.probe, w.inbound = false, probeState{}, inboundState{}
		// What the last sidecar's tasks still post must not count for this one.
		w.tasks.End(probeTask, inboundTask)
	}
	if next := m.Sidecars.Next(); m.Swaps != swaps && next != nil {
		w.renew(&w.slots[next.Slot()], false)
	}
	if now := w.slots[m.Sidecars.Active.Slot()].sidecar; now != w.sidecar {
		w.earlierCrashes += w.sidecar.State().Crashes
		w.earlierExit, w.sidecar = cmp.Or(w.sidecar.State().LastExit, w.earlierExit), now
	}
	if m.NewProbe != tried {
		w.probe.newVerdict = nil
		w.tasks.End(newProbeTask)
	}
	w.boot.Sidecars, w.boot.Offered = m.Sidecars, w.pendingGeneration()
	if host.Link.Barred && m.Phase == lifecycle.Out {
		w.boot.Tokens = nil
	}
	w.planCapture()
}

func (w *Workload) facts() lifecycle.Facts {
	host, link, now := w.host, w.host.Link, w.sidecar.State()
	binaries := make(map[string]lifecycle.Binary, len(host.Binaries))
	for digest, binary := range host.Binaries {
		binaries[digest] = lifecycle.Binary{Version: binary.Version, Problem: binary.Problem}
	}
	facts := lifecycle.Facts{
		Now: time.Now(), Exit: host.Exit, Barred: link.Barred, Cordons: w.cordons, Local: host.Local,
		AwaitsSignal: host.AwaitsSignal, KilledAt: host.KilledAt, DiskProblem: host.DiskProblem, RestartRejecting: w.Protective(),
		Offer: w.offer.config, Roots: w.offer.roots, RevocationList: w.offer.revoked, Permit: link.Permit,
		Connected: link.Connected, Unreachable: link.Unreachable, Withdrawn: link.Withdrawn, Deregistered: link.Deregistered,
		InService: host.InService, TunnelTried: w.activeSlot().tunnelsTried(), HasCredential: w.hasCredential(),
		Binaries: binaries, Stopped: w.stopped && w.othersEnded(), Capture: w.capture.inForce,
		Run: runOf(now), LostAddresses: host.LostAddresses, NoNetwork: w.noNetwork(),
	}
	run := &facts.Run
	run.Probe, run.NewProbe, run.WasPassing, run.Inbound = w.probeVerdict(), w.probe.newVerdict, w.probe.wasPassing, w.inboundFacts()
	w.addSwapFacts(&facts)
	return facts
}

func (w *Workload) noNetwork() bool { return w.network != "" && w.host.Network.ID == 0 }

func runOf(now sidecar.State) lifecycle.Run {
	return lifecycle.Run{Prepared: now.Prepared, Process: now.Process, Crashes: now.Crashes, Readiness: now.Readiness, WasReady: now.WasReady}
}

// Act keeps a task running for each thing that the machine wants.
func (w *Workload) Act() {
	w.keepCapture()
	for i := range w.slots {
		w.keepSlot(&w.slots[i])
	}
	w.keepUsualPorts()
	w.keepCertificateShared()
	w.keepRoom()
	w.keepRequests()
	w.keepProbe()
	w.keepNewProbe()
	w.keepInbound()
}

// Boot returns what must be stored.
func (w *Workload) Boot() state.Boot { return w.boot }

// Config returns the boot config in use, or while there is none the one on offer. It may be nil.
func (w *Workload) Config() *onboardingv1.BootConfig { return w.machine.Config(w.offer.config) }

// Defaults returns the version of the defaults that the workload follows: its group's, or else that of its join.
func (w *Workload) Defaults() uint32 { return w.defaults(w.Config()) }

func (w *Workload) defaults(config *onboardingv1.BootConfig) uint32 {
	return min(cmp.Or(config.GetSidecar().GetDefaults(), w.host.JoinedDefaults, onboardingv1.FirstDefaults), onboardingv1.CurrentDefaults)
}

// Protective reports whether the workload follows the defaults that earlier hosts must opt in to.
func (w *Workload) Protective() bool { return w.protective(w.Config()) }

func (w *Workload) protective(config *onboardingv1.BootConfig) bool {
	return w.defaults(config) >= lifecycle.ProtectiveDefaults
}

// Wake returns when time alone will call for another turn, or the zero time.
func (w *Workload) Wake() time.Time { return w.machine.Wake }

// Stopped reports whether the sidecar has been stopped for an exit.
func (w *Workload) Stopped() bool { return w.machine.Phase == lifecycle.Deregistering || w.Out() }

// Out reports whether an exit is complete.
func (w *Workload) Out() bool { return w.machine.Phase == lifecycle.Out }

// Adopted reports whether an earlier agent started the sidecar.
func (w *Workload) Adopted() bool { return w.sidecar.Adopted() }

// WasReady reports whether the present sidecar has been ready at some time.
func (w *Workload) WasReady() bool { return w.sidecar.State().WasReady }

// LeftBehind says what an exit could not stop or remove.
func (w *Workload) LeftBehind() error { return errors.Join(w.stopErr, w.capture.removeErr) }
