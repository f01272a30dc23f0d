package pods

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/podcluster"
)

// several is a VM with three workloads, whose applications all listen on the same ports.
// one and third are of the first namespace, and two of the second.
type several struct {
	first, second   site
	vm              *podcluster.Workload
	one, two, third *podcluster.Workload
	// before is what the VM had of networks and units before the package.
	before string
}

const hostState = `ip -brief address; ip -4 route show table all; ip rule; nft list ruleset; grep . /proc/sys/net/ipv4/conf/*/forwarding; cat /etc/hosts
	find /etc/systemd/system /run/systemd/system | sort; systemctl list-units --all --plain --no-legend 'onboarding-*'`

func newSeveral(t *testing.T, name string) *several {
	c := sharedCluster(t)
	base := site{withPod: c.NewMesh(t, name+"-pod"), ingress: name + "-ingress", outside: podcluster.Outside, trustDomain: "cluster.local"}
	s := &several{first: base, second: base}
	s.first.withVM, s.second.withVM = c.NewMesh(t, name+"-first"), c.NewMesh(t, name+"-second")
	first, second := s.first.withVM, s.second.withVM
	for _, m := range []*podcluster.Mesh{first, second} {
		m.AddPod("peer", member)
		m.AddGroup("subject", "")
		m.Apply(lab.NoRetries("subject") + "\n---" + lab.NoRetries("peer"))
	}
	first.AddGroup("third", "")
	first.InstallPlane(c.Current, second.Namespace)
	s.vm = first.BootIdleHost("vm", "")
	s.one, s.two, s.third = s.vm.AddApplication("one", first, "subject", 0), s.vm.AddApplication("two", second, "subject", 10000), s.vm.AddApplication("third", first, "third", 20000)
	s.before = s.vm.Run(hostState)

	t.Log("a running application is not restarted unasked")
	pid := s.vm.Run("systemctl start one; systemctl show --value -p MainPID one")
	expectText(t, s.vm.Run(strings.TrimSuffix(first.JoinLine(c.Current, "subject"), ")")+" --workload one --unit one)"), "serves once you run `systemctl restart one.service`")
	first.Await(s.plane("describe " + s.nameOf(s.one) + " | grep 'one.service must be restarted'"))
	if now := s.vm.Run("systemctl show --value -p MainPID one"); now != pid {
		t.Errorf("the application was process %s, and is %s", pid, now)
	}
	s.vm.Run("systemctl restart one; onboarding-agent wait --workload one --timeout 1m")

	t.Log("a second one on the same ports needs others of the host")
	s.refuses(t, "onboarding-agent join --workload two --unit two "+s.token(second, "subject"), "is in use by another workload")
	s.vm.Run("onboarding-agent join --workload two --for sidecar" + s.two.MovedPorts(" --host-port %s=%d") + "; systemctl start two")

	t.Log("the third comes by its files")
	s.vm.Run(fmt.Sprintf(`cd /etc/onboarding-agent/workloads; echo %s >third.token
		printf 'units: [third]\nallowMetadata: true\nloopbackPorts: [5432]\nhostPorts:\n%s' >third.yaml
		systemctl reload onboarding-agent; onboarding-agent wait --workload third --for sidecar --timeout 1m; systemctl start third`,
		s.token(first, "third"), s.third.MovedPorts(`  %s: %d\n`)))
	s.awaitAll()
	return s
}

func (s *several) plane(args string) string { return s.first.withVM.Current.Command + " " + args }

func (s *several) token(m *podcluster.Mesh, group string) string {
	return m.Run(s.plane("token create " + m.Namespace + "/" + group))
}

func (s *several) meshOf(w *podcluster.Workload) *podcluster.Mesh {
	if w == s.two {
		return s.second.withVM
	}
	return s.first.withVM
}

// nameOf returns NAMESPACE/HOST.
func (s *several) nameOf(w *podcluster.Workload) string {
	m := s.meshOf(w)
	return m.Run(s.plane("hosts -o name --group " + m.Namespace + "/" + w.Name))
}

func (s *several) addressOf(w *podcluster.Workload) string {
	return s.meshOf(w).Address(w.Name, podcluster.HTTPPort)
}

func (s *several) all() []*podcluster.Workload { return []*podcluster.Workload{s.one, s.two, s.third} }

// awaitAll waits until each workload calls and is called with its own identity.
func (s *several) awaitAll() {
	s.vm.Run("onboarding-agent wait --timeout 2m")
	for _, w := range s.all() {
		m := s.meshOf(w)
		in, out := m.Pod("peer").AwaitCall(s.addressOf(w), w.Name), w.AwaitCall(m.Address("peer", podcluster.HTTPPort), "peer")
		if want := m.Identity(w.Name); in.ServerID != want || out.ClientID != want {
			m.Check(fmt.Errorf("the calls to and from workload %s were %+v and %+v", w.Workload, in, out))
		}
	}
}

func (s *several) refuses(t *testing.T, script, want string) {
	t.Helper()
	if out, err := s.vm.Try(script); err == nil || !strings.Contains(out, want) {
		t.Errorf("`%.100s` gave %v and\n%s\nwant a failure with %q", script, err, out, want)
	}
}

func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("this lacks %q:\n%s", part, text)
		}
	}
}

// compare runs the parity suite with each of some workloads as the subject.
func (s *several) compare(t *testing.T, workloads ...*podcluster.Workload) {
	s.first.withPod.NewMesh(t, s.first.ingress).InstallGateway()
	s.first.withPod.AddPod("subject", member)
	s.first.withPod.AddPod("peer", member)
	for _, m := range slices.Compact([]*podcluster.Mesh{s.first.withPod, s.meshOf(workloads[0]), s.second.withVM}) {
		m.AddPod("other", member)
		m.AddPod("outsider", `sidecar.istio.io/inject: "false"`)
		m.Apply(poolService)
	}
	for _, w := range workloads {
		t.Run(w.Workload, func(t *testing.T) {
			site := s.first
			site.withVM = s.meshOf(w)
			// The cases have routes of their own for these Services.
			site.withVM.Run("kubectl delete virtualservices --all --namespace " + site.withVM.Namespace)
			site.withVM.Run(s.plane("label --wait " + s.nameOf(w) + " pool=member"))
			site.compare(t, w, parityCases(t))
			site.withVM.Run(s.plane("label --wait " + s.nameOf(w) + " pool-"))
		})
	}
}
