package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mesh.internal/onboarding/agent/config"
	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/task"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/configdump"
	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/sockets"
)

const (
	roomTask, requestsTask = "room", "requests"

	roomInterval, requestsInterval = 2 * time.Second, 200 * time.Millisecond
	// countInterval limits the writes in the cluster that a falling count of connections causes.
	countInterval = 30 * time.Second
)

// swapState is what the machine must know to replace or stop a sidecar without loss.
type swapState struct {
	restarts int
	// room is nil until it has been measured.
	room *lifecycle.Room
	// noRequests says that the last look found none in flight.
	noRequests bool
	// closeWarning is that of the last swap.
	closeWarning error
	// These say why a port that users know leads nowhere.
	statusPortErr, adminPortErr error
	// told is what the plane last heard of the draining sidecars.
	told struct {
		sidecars, connections uint32
		at                    time.Time
	}
}

// Restart has the sidecar replaced, in the host's turn.
func (w *Workload) Restart() error {
	if w.options.Blocked || w.boot.Active == nil || w.host.Exit != "" {
		return errors.New("the host has no sidecar to restart; see `onboarding-agent status`")
	}
	w.swap.restarts++
	w.machine.SwapProblem = ""
	return nil
}

func (w *Workload) addSwapFacts(f *lifecycle.Facts) {
	s, sidecars := &w.swap, w.machine.Sidecars
	f.Restart, f.SwapPort, f.Policy, f.Room = s.restarts, w.options.Settings.Sidecar.SwapPort, w.sidecar.State().Policy, lifecycle.Room{Unknown: true}
	if s.room != nil {
		f.Room = *s.room
	}
	f.InFlight = w.hasEnvoy() && !w.options.Blocked && !s.noRequests
	if next := sidecars.Next(); next != nil {
		now, path := w.slots[next.Slot()].sidecar.State(), w.path()
		path.Sidecar, path.Envoy, f.Next = next.Sidecar(), now.Inbound, runOf(now)
		if finding := checkEnvoy(path, now.Readiness); finding.Total {
			f.Next.Inbound.NoListener = finding.Message
		}
		// A host with the first defaults is not withdrawn for that, and must still be able to change.
		if envoy, _ := w.findings(); envoy.Total {
			f.Next.Inbound.NoListener = f.Run.Inbound.NoListener
		}
	}
	for _, drain := range sidecars.Draining {
		now := w.slots[drain.Sidecar.Slot()].sidecar.State()
		f.Drains[drain.Sidecar.Slot()] = lifecycle.Drain{Closed: now.Closed, Idle: now.Idle, Ended: now.Ended, Policy: now.Policy}
	}
}

func (w *Workload) hasEnvoy() bool {
	active := w.machine.Sidecars.Active
	return active != nil && active.Sidecar().GetMode() != onboardingv1.Mode_MODE_PROXYLESS
}

// keepRoom measures, while a change waits, whether a second sidecar would fit.
func (w *Workload) keepRoom() {
	if !w.machine.WantsRoom {
		w.tasks.End(roomTask)
		w.swap.room = nil
		return
	}
	runner, pid, settings, uid := w.activeSlot().Runner, w.sidecar.State().Process.PID, w.options.Settings.Sidecar, w.options.Account.UID
	socketErr := bootfiles.New(string(w.options.Dir), bootfiles.Local{}, w.options.Account).InSlot(1).CheckSocket(w.boot.Active.Sidecar().GetMode())
	w.tasks.Keep(roomTask, fmt.Sprint(pid, len(w.boot.Draining)), func(ctx context.Context, post task.Post) {
		var last *lifecycle.Room
		for range backoff.Every(ctx, roomInterval) {
			room := &lifecycle.Room{}
			if err := cmp.Or(socketErr, checkSwapPorts(settings, uid, w.network), runner.CheckRoom(ctx, pid)); err != nil {
				room.Problem = err.Error()
			}
			if last == nil || *last != *room {
				last = room
				post(func() { w.swap.room = room })
			}
		}
	})
}

func checkSwapPorts(settings config.Sidecar, uid uint32, network netns.Namespace) error {
	if ports := settings.SwapPorts(); slices.Contains(ports, settings.StatusPort) || slices.Contains(ports, settings.AdminPort) {
		return errors.New("sidecar.statusPort or sidecar.adminPort is among the ports that a second sidecar needs; set sidecar.swapPort to the first of six free ports")
	}
	for _, l := range sockets.In(network) {
		if l.UID != uid && slices.Contains(settings.SwapPorts(), l.At.Port()) {
			return fmt.Errorf("another program holds port %d, which a second sidecar needs; set sidecar.swapPort to the first of six free ports", l.At.Port())
		}
	}
	return nil
}

// keepRequests counts the inbound requests in flight while the host is being withdrawn. An Envoy that does not answer has none to finish.
func (w *Workload) keepRequests() {
	if w.machine.Phase != lifecycle.Withdrawing || !w.hasEnvoy() {
		w.tasks.End(requestsTask)
		w.swap.noRequests = false
		return
	}
	var admins []configdump.Admin
	for _, deployment := range w.boot.Running() {
		admins = append(admins, w.sidecar.Admin(deployment))
	}
	w.tasks.Keep(requestsTask, fmt.Sprint(w.privatePorts()), func(ctx context.Context, post task.Post) {
		for range backoff.Every(ctx, requestsInterval) {
			busy := slices.ContainsFunc(admins, func(admin configdump.Admin) bool {
				quick, cancel := context.WithTimeout(ctx, roomInterval)
				defer cancel()
				requests, _ := admin.Requests(quick)
				return requests > 0
			})
			post(func() { w.swap.noRequests = !busy })
		}
	})
}

// drainingConnections returns the count for the plane, which follows the true one at a distance.
func (w *Workload) drainingConnections() uint32 {
	var sidecars, connections uint32
	for _, drain := range w.boot.Draining {
		sidecars++
		connections += uint32(w.slots[drain.Sidecar.Slot()].sidecar.State().Connections) //nolint:gosec // A count.
	}
	if told := &w.swap.told; told.sidecars != sidecars || told.connections < connections || time.Since(told.at) > countInterval {
		told.sidecars, told.connections, told.at = sidecars, connections, time.Now()
	}
	return w.swap.told.connections
}
