package bench

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/booted"
	"mesh.internal/onboarding/lab/podcluster"
)

// throughputCallers keep both Envoys and the application busy.
const throughputCallers = 16

// comparison has a pod call a VM and another pod in turns, through real Envoys under STRICT mutual TLS.
type comparison struct {
	*bench
	m      *podcluster.Mesh
	caller *podcluster.Workload
}

// RunWithPods is Run for the figures that compare a VM with a pod.
func RunWithPods(t lab.T, cluster *podcluster.Cluster, options Options, report func(Figure)) {
	t.Logf("measuring: %s", podPart)
	c := comparison{bench: &bench{Options: options, t: t, report: report}, m: cluster.NewMesh(t, "bench")}
	c.m.AddPod("caller", "")
	c.m.AddPod("pod", "")
	c.m.AddGroup("vm", "")
	c.m.InstallPlane(cluster.Current)
	c.caller = c.m.Pod("caller")
	vm := c.download()
	c.caller.AwaitCall(c.address("pod"), "pod")
	c.caller.AwaitCall(c.address("vm"), "vm")
	c.traffic("vm_over_pod_latency", "µs", 1, 0)
	c.traffic("vm_over_pod_throughput", "requests a second", throughputCallers, 1)
	c.swaps(vm)
	c.starts()
}

func (c comparison) address(name string) string { return c.m.Address(name, podcluster.HTTPPort) }

func (c comparison) number(text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	c.m.Check(err)
	return value
}

// download joins a VM whose agent is installed already, and counts all that its network interface receives meanwhile.
func (c comparison) download() *podcluster.Workload {
	vm := c.m.BootHost("vm", "")
	vm.Run(fmt.Sprintf("dpkg --install %s/%s/onboarding-agent*.deb", booted.Shared, c.m.Current.Name))
	token := c.m.Run(fmt.Sprintf("%q token create %s/vm", c.m.Current.Command, c.m.Namespace))
	received := func() float64 { return c.number(vm.Run(`sed -n 's/.*eth0: *\([0-9]*\).*/\1/p' /proc/net/dev`)) }
	before := received()
	vm.Run(fmt.Sprintf("umask 077; echo %s >/root/token; onboarding-agent join --join-token-file /root/token", strings.TrimSpace(token)))
	c.record("sidecar_download_mb", (received()-before)/1e6, "which unpacks to %.0f MB",
		c.number(vm.Run("cat /var/lib/onboarding-agent/versions/*/* | wc -c"))/1e6)
	return vm
}

// inTurns measures both sides a number of times, and lets each go first as often as the other.
func inTurns(rounds int, vm, pod func(round int) float64) (vms, pods samples) {
	for round := range rounds {
		if round%2 == 0 {
			vms, pods = append(vms, vm(round)), append(pods, pod(round))
		} else {
			pods, vms = append(pods, pod(round)), append(vms, vm(round))
		}
	}
	return vms, pods
}

// traffic compares one of the two figures that `app measure` prints.
func (c comparison) traffic(key, unit string, callers, figure int) {
	measure := func(name string) func(int) float64 {
		return func(int) float64 {
			return c.number(strings.Fields(c.caller.Run(fmt.Sprintf("app measure %s %d %s", c.address(name), callers, c.Quiet/40)))[figure])
		}
	}
	vms, pods := inTurns(min(c.Runs, 15), measure("vm"), measure("pod"))
	c.recordRatio(key, unit, vms, pods)
}

func (c comparison) starts() {
	vms, pods := inTurns(min(c.Runs, 7), func(round int) float64 {
		name := fmt.Sprint("new-vm", round)
		c.m.AddGroup(name, "")
		vm, line := c.m.BootHost(name, ""), c.m.JoinLine(c.m.Current, name)
		defer vm.Remove()
		return c.untilFirstRequest(name, func() { vm.Run(line) })
	}, func(round int) float64 {
		name := fmt.Sprint("new-pod", round)
		c.m.AddService(name)
		took := c.untilFirstRequest(name, func() { c.m.StartPod(name, "") })
		c.m.Pod(name).Remove()
		return took
	})
	c.recordRatio("vm_over_pod_start", "ms", vms, pods)
}

// untilFirstRequest returns the milliseconds from a start to the first answer of a Service that had no endpoint.
func (c comparison) untilFirstRequest(service string, start func()) float64 {
	c.caller.Await(fmt.Sprintf("curl -sS %s | grep 'no healthy upstream'", c.address(service)))
	var answered string
	done := make(chan error, 1)
	go func() {
		var err error
		answered, err = c.caller.Try("app await " + c.address(service))
		done <- err
	}()
	// kubectl's own start, and what is left of the turn before, must not compete.
	time.Sleep(c.Quiet / 30)
	began := time.Now()
	start()
	c.m.Check(<-done)
	// The pods and the hosts have this machine's clock.
	return c.number(answered) - float64(began.UnixMilli())
}

// watchSwap prints the most memory that the sidecars have at once in KiB, when the new one took over, and when the old one had gone.
const watchSwap = `
sidecars() { cat /proc/[0-9]*/status 2>/dev/null | awk '/^Name:/ {ours = $2 == "envoy" || $2 == "pilot-agent"} ours && /^VmRSS:/ {kib += $2; n++} END {print kib, n}'; }
most=0 both= over=
until [ "$both" ] && [ "$2" -le 2 ]; do
	sleep 0.1
	set -- $(sidecars)
	[ "$1" -le $most ] || most=$1
	[ "$2" -le 2 ] || both=yes
	[ "$over" ] || ! onboarding-agent status --json | grep -q '"draining"' || over=$(date +%s%3N)
done
echo $most ${over:-$(date +%s%3N)} $(date +%s%3N)`

// swaps gives the VM's group a new label, which takes a new sidecar.
func (c comparison) swaps(vm *podcluster.Workload) {
	var peaks, takeovers, totals samples
	for round := range min(c.Runs, 3) {
		vm.Await(`! onboarding-agent status --json | grep -E '"(draining|starting)"|"onTrial": *true'`)
		began := time.Now()
		c.m.AddGroup("vm", fmt.Sprintf(`edit: "%d"`, round))
		fields := strings.Fields(vm.Run(watchSwap))
		since := func(field string) float64 { return (c.number(field) - float64(began.UnixMilli())) / 1000 }
		peaks, takeovers, totals = append(peaks, c.number(fields[0])/1024), append(takeovers, since(fields[1])), append(totals, since(fields[2]))
	}
	c.record("swap_takeover_s", takeovers.at(0.5), "%s s, until the old sidecar drains", takeovers)
	c.record("swap_s", totals.at(0.5), "%s s, until it has gone", totals)
	c.record("swap_peak_mib", peaks.at(0.5), "%s MiB in both sidecars", peaks)
}
