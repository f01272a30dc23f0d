package pods

import (
	"fmt"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"mesh.internal/onboarding/lab/booted"
	"mesh.internal/onboarding/lab/podcluster"
	"mesh.internal/onboarding/sidecar/netns"
)

func TestSeveralWorkloadsOnOneVM(t *testing.T) {
	s := newSeveral(t, "several")
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"bad input", s.badInput}, {"isolation", s.isolation}, {"DNS", s.dns}, {"policy", s.policy}, {"no gap", s.noGap}, {"firewall", s.firewall},
		{"operators", s.operators}, {"moving a unit", s.moveUnit}, {"parity", func(t *testing.T) { s.compare(t, s.two) }}, {"reboot", s.reboot}, {"removal", s.removal},
	} {
		t.Log(step.name)
		step.run(t)
	}
}

func (s *several) badInput(t *testing.T) {
	const join = "onboarding-agent join --workload fourth --group a/b "
	s.vm.Run("cp /etc/systemd/system/app.service /etc/systemd/system/fourth.service; systemctl daemon-reload")
	for command, want := range map[string]string{
		join + "--unit nowhere":                                     "systemd has no unit nowhere.service",
		join + "--unit ssh":                                         "belongs to the host",
		join + "--unit two":                                         "already belongs to another workload",
		join + "--unit fourth --host-port http=18080":               "host port 18080 already belongs to another workload",
		join + "--unit fourth --loopback-port 15000":                "for the agent and its sidecars",
		"onboarding-agent join " + s.token(s.first.withVM, "third"): "has several workloads",
		"onboarding-agent status --workload fourth":                 "no such workload",
	} {
		s.refuses(t, command, want)
	}
	s.vm.Run("rm /etc/systemd/system/fourth.service; cd /etc/onboarding-agent/workloads; cp two.yaml /tmp; echo 'unit: [two' >two.yaml")
	s.refuses(t, "systemctl reload onboarding-agent", "failed")
	s.vm.Await("onboarding-agent status --workload two | grep 'old settings stay in use'")
	s.awaitAll()
	s.vm.Run("cp /tmp/two.yaml /etc/onboarding-agent/workloads; systemctl reload onboarding-agent")

	m := s.second.withVM
	m.Apply(`{apiVersion: v1, kind: Service, metadata: {name: unnamed}, spec: {selector: {app: subject}, ports: [{port: 8080}]}}`)
	m.Await(s.plane("doctor " + s.nameOf(s.two) + ` | tr -s '\n ' ' ' | grep 'Service unnamed sends requests to port 8080 of the host'`))
	m.Run("kubectl delete service unnamed --namespace " + m.Namespace)
}

func (s *several) isolation(t *testing.T) {
	m := s.first.withVM
	// 169.254.200.1 stands in for a metadata service, and is the VM's own.
	s.vm.Run(`ip address add 169.254.200.1/32 dev lo; systemd-run --quiet --unit own app serve --name host --http 127.0.0.1:5432,127.0.0.1:5433,169.254.200.1:80`)
	defer s.vm.Run("systemctl stop own; ip address del 169.254.200.1/32 dev lo")
	s.third.AwaitCall("127.0.0.1:5432", "host")
	s.third.AwaitCall("169.254.200.1:80", "host")
	private := s.vm.Run("onboarding-agent status --workload two --json | grep -o '169.254.77.[0-9]*' | head -n 1")
	s.two.AwaitCall(private+":8082", "subject")
	service := m.Run("kubectl get service peer --output 'jsonpath={.spec.clusterIP}' --namespace " + m.Namespace)
	s.vm.Run("ip route get " + private + " | grep onboarding")
	outsider := m.Pod("peer")
	for from, addresses := range map[*podcluster.Workload][]string{
		s.one:    {"127.0.0.1:5432", "169.254.200.1", private + ":8080", private + ":15020/healthz/ready", s.vm.Address + ":15000"},
		s.third:  {"127.0.0.1:5433", "127.0.0.1:15063", private + ":8080"},
		s.vm:     {"127.0.0.1:8080", "127.0.0.1:15000", private + ":8082", service + ":8080", s.addressOf(s.one)},
		outsider: {s.vm.Address + ":8082"},
	} {
		for _, address := range addresses {
			if out, err := from.Try("curl --silent --fail --max-time 1.5 " + address); err == nil {
				t.Errorf("%s %s reached %s: %s", from.Name, from.Workload, address, out)
			}
		}
	}
	const key = "/var/lib/onboarding-agent/workloads/two/*/certs/key.pem"
	for user, want := range map[string]bool{"istio-proxy-two": true, "istio-proxy-one": false, "istio-proxy": false, "istio-probe-two": false, "nobody": false} {
		if _, err := s.vm.Try("sudo -u " + user + " cat " + key); (err == nil) != want {
			t.Errorf("%s reading the key gave %v", user, err)
		}
	}
	for _, pair := range [][2]*podcluster.Workload{{s.one, s.two}, {s.two, s.third}, {s.third, s.third}} {
		from, to := pair[0], pair[1]
		if call := from.AwaitCall(s.addressOf(to), to.Name); call.ClientID != s.meshOf(from).Identity(from.Name) || call.ServerID != s.meshOf(to).Identity(to.Name) {
			t.Errorf("the call from %s to %s was %+v", from.Workload, to.Workload, call)
		}
	}
}

// dns makes the VM ask systemd-resolved, by its stub and by its socket, as Debian's cloud images do.
func (s *several) dns(t *testing.T) {
	s.vm.Run(`cp /etc/resolv.conf /etc/nsswitch.conf /etc/systemd/resolved.conf /tmp; sed 's/nameserver /DNS=/' /etc/resolv.conf >>/etc/systemd/resolved.conf
		systemctl start systemd-resolved; echo nameserver 127.0.0.53 >/etc/resolv.conf; sed -i 's/^hosts:.*/hosts: files resolve [!UNAVAIL=return] dns/' /etc/nsswitch.conf
		systemctl reload onboarding-agent`)
	s.vm.Await("onboarding-agent status --workload one | grep 'one.service cannot look up'")
	s.vm.Run("systemctl restart one; onboarding-agent wait --workload one --timeout 1m")
	inApplication := "nsenter --mount --net --target $(systemctl show --value -p MainPID one) "
	expectText(t, s.vm.Await(inApplication+"curl -fsS "+podcluster.Outside+"; "+inApplication+"curl -fsS "+s.first.withVM.Address("peer", podcluster.HTTPPort)), "outside", "peer")
	s.vm.Run(`systemctl stop systemd-resolved; cp /tmp/resolv.conf /tmp/nsswitch.conf /etc; cp /tmp/resolved.conf /etc/systemd; systemctl reload onboarding-agent`)
	s.awaitAll()
}

func (s *several) policy(t *testing.T) {
	m := s.first.withVM
	peer := m.Pod("peer")
	m.Apply(resource("security.istio.io/v1", "AuthorizationPolicy", "selector: {matchLabels: {app: third}}, action: DENY, rules: [{to: [{operation: {paths: [/denied]}}]}]"))
	defer m.Run("kubectl delete authorizationpolicy case --namespace " + m.Namespace)
	ask := func(w *podcluster.Workload, status string, times int) string {
		return fmt.Sprintf(`for i in $(seq %d); do got=$(curl --silent --output /dev/null --write-out '%%{http_code}' %s/denied); echo $got; [ $got = %s ]; sleep 0.1; done`,
			times, s.addressOf(w), status)
	}
	// As with a pod, a connection from before the policy is served once more without it.
	peer.Await(ask(s.third, "403", 30))
	answers := func(w *podcluster.Workload, status string) {
		t.Helper()
		peer.Await(ask(w, status, 1))
		// A sidecar that took its neighbour's place would do so only at a later push.
		peer.Run(ask(w, status, 30))
	}
	for _, pair := range [][2]*podcluster.Workload{{s.one, s.third}, {s.third, s.one}} {
		down, up, want := pair[0], pair[1], map[*podcluster.Workload]string{s.one: "200", s.third: "403"}
		s.vm.Run("systemctl kill --signal KILL " + down.Workload)
		answers(down, "503")
		// Each sidecar connects to istiod afresh while only one of the two entries is healthy.
		s.vm.Run("systemctl kill --signal KILL onboarding-sidecar@" + down.Workload + "; onboarding-agent restart --workload " + up.Workload)
		answers(up, want[up])
		s.vm.Run("systemctl restart " + down.Workload)
		answers(down, want[down])
	}
}

func (s *several) noGap(t *testing.T) {
	s.awaitAll()
	m := s.second.withVM
	loads := map[string]podcluster.Load{
		"to one": s.first.withVM.Pod("peer").StartLoad(s.addressOf(s.one)), "to two": m.Pod("peer").StartLoad(s.addressOf(s.two)),
		"from two": s.two.StartLoad(m.Address("peer", podcluster.HTTPPort)), "from third to two": s.third.StartLoad(s.addressOf(s.two)),
	}
	s.vm.Run("systemd-run --quiet --unit own app serve --name host --tcp 127.0.0.1:5432")
	s.third.Await("app tcp 127.0.0.1:5432")
	s.third.Run(`setsid --fork bash -c 'exec 3<>/dev/tcp/127.0.0.1/5432; until [ -e /tmp/go ]; do sleep 0.2; done; echo kept >&3; head -n 2 <&3' >/tmp/kept 2>&1 </dev/null`)
	sidecars := func(name string) string { return s.vm.Run("pgrep --uid istio-proxy-" + name + " --exact pilot-agent") }
	expectClean := func(after string) {
		t.Helper()
		for name, load := range loads {
			load.AwaitCalls(50)
			if tally := load.Tally(); tally.Clean() != nil {
				t.Fatalf("after %s, %s: %v", after, name, tally.Clean())
			}
		}
	}
	one, two := sidecars("one"), sidecars("two")
	m.Run(`kubectl patch workloadgroup subject --type merge --patch '{"spec": {"metadata": {"labels": {"edited": "yes"}}}}' --namespace ` + m.Namespace)
	s.vm.Await(fmt.Sprintf("onboarding-agent status --workload two | grep Sidecar: | grep -v 'process %s\\b'", strings.Fields(two)[0]))
	expectClean("a rollout in the second namespace")

	agent := s.vm.Run("systemctl show --value -p MainPID onboarding-agent")
	s.vm.Run("dpkg --install " + booted.Shared + "/current/*.deb")
	s.vm.Await("[ $(systemctl show --value -p MainPID onboarding-agent) != " + agent + " ]; onboarding-agent status --json | grep -c '\"connected\": true' | grep -x 4")
	expectClean("the agent's upgrade")
	if now := sidecars("one"); !strings.Contains(one, now) {
		t.Errorf("the first workload's sidecar was %s, and is %s", one, now)
	}
	s.vm.Run("touch /tmp/go")
	s.vm.Await("grep kept /tmp/kept")
	for name, load := range loads {
		t.Logf("none of %d calls %s has failed", load.Tally().Calls, name)
	}
	for _, w := range []*podcluster.Workload{s.vm, s.first.withVM.Pod("peer"), m.Pod("peer")} {
		w.Run(`for p in /proc/[0-9]*; do ! grep -qa '^app.load' $p/cmdline 2>/dev/null || kill ${p#/proc/}; done`)
	}
	s.vm.Run("systemctl stop own")
}

func (s *several) firewall(t *testing.T) {
	rules := s.vm.Run("nft --stateless list ruleset")
	s.vm.Run("nft flush ruleset")
	s.vm.Await("nft list tables | grep workloads")
	if now := s.vm.Run("nft --stateless list ruleset"); now != rules {
		t.Errorf("the rules were\n%s\nand are\n%s", rules, now)
	}
	s.awaitAll()
	s.vm.Run("nft 'add table ip docker; add chain ip docker forward { type filter hook forward priority 0; policy drop; }'")
	s.first.withVM.Await(s.plane("describe " + s.nameOf(s.one) + " | grep 'NetworkFailed.*firewall drops forwarded'"))
	s.refuses(t, "onboarding-agent doctor", "DOCKER-USER")
	s.vm.Run(`nft 'add rule ip docker forward iifname "onboarding*" accept; add rule ip docker forward oifname "onboarding*" accept'`)
	s.awaitAll()
	s.vm.Run("nft delete table ip docker")
}

func (s *several) operators(t *testing.T) {
	first, second, one := s.first.withVM, s.second.withVM, s.nameOf(s.one)
	grant := func(m *podcluster.Mesh, to string) {
		m.Run(fmt.Sprintf("kubectl create rolebinding team --namespace %s --clusterrole $(kubectl get clusterroles --output name | grep -o 'onboarding-plane.*-operator') %s", m.Namespace, to))
	}
	grant(first, "--user developer")
	kubeconfig, err := first.KubeconfigOfUser("developer", first.Namespace)
	first.Check(err)
	developer := func(args string) string { return "exec 2>&1; KUBECONFIG=" + kubeconfig + " " + s.plane(args) }
	first.Await(developer("logs --sidecar " + one + " | grep 'Envoy proxy is ready'"))
	expectText(t, first.Run(developer("doctor "+one)), "network", "port 8080 to the workload's 8080")
	expectText(t, first.Run(developer("proxy-config "+s.nameOf(s.third))), first.Identity("third"))
	expectText(t, first.Run(developer("describe "+s.nameOf(s.third))), "Workload", "http=28080")
	bundle := filepath.Join(t.TempDir(), "bundle")
	first.Run(developer("doctor --bundle " + bundle + " " + one))
	if out := first.Run("tar --wildcards -xOzf " + bundle + " --exclude '*envoy-config.json' '*'"); strings.Contains(out, "workload=two") || !strings.Contains(out, "Envoy proxy is ready") {
		t.Errorf("the bundle of one workload has\n%.5000s", out)
	}
	for _, command := range []string{"logs", "evict --whole-host", "cordon --whole-host"} {
		out := first.Run(developer(command+" "+one) + " && exit 1 || true")
		expectText(t, strings.Join(strings.Fields(out), " "), "a namespace in which you lack the operator role")
		if strings.Contains(out, second.Namespace) {
			t.Errorf("a team learns of another's namespace:\n%s", out)
		}
	}
	port := first.Run("kubectl get war --namespace " + first.Namespace + " --output 'jsonpath={.status.statusPort}' " + path.Base(one))
	first.Await(fmt.Sprintf("curl --silent --fail %s:%s/stats/prometheus | grep -c '^envoy_server_live'", s.vm.Address, port))

	t.Log("an eviction of one workload leaves the others")
	first.Run(developer("evict --wait " + one))
	s.vm.Await("onboarding-agent status --workload one | grep evicted; ! pgrep --uid istio-proxy-one")
	s.vm.Run("onboarding-agent status --workload two; onboarding-agent status --workload third")
	first.Run(developer("readmit " + one))

	t.Log("with rights in both namespaces, by a group, one eviction ends them all")
	grant(second, "--group system:authenticated")
	first.Await(developer("logs " + one + " | grep workload=two"))
	expectText(t, strings.Join(strings.Fields(first.Run(developer("evict --whole-host "+one))), " "), "2 other workload(s)")
	s.vm.Await("! pgrep pilot-agent")
	expectText(t, first.Run(developer("readmit "+one)+" || true"), "pass --whole-host")
	first.Run(developer("readmit --whole-host " + one))
	s.awaitAll()
}

func (s *several) moveUnit(t *testing.T) {
	s.vm.Run(`printf '[Service]\nUser=nobody\nExecStart=sleep infinity' >/etc/systemd/system/worker.service; systemctl daemon-reload
		cd /etc/onboarding-agent/workloads; cp two.yaml third.yaml /tmp
		onboarding-agent join --workload two --unit worker; systemctl start worker`)
	s.vm.Await("systemctl is-active onboarding-withdraw@worker")
	s.vm.Run(`cd /etc/onboarding-agent/workloads; cp /tmp/two.yaml .; sed -i 's/units: .third/&, worker/' third.yaml; systemctl reload onboarding-agent`)
	s.vm.Await("onboarding-agent status --workload third | grep 'worker.service must be restarted' && [ ! -e /etc/systemd/system/worker.service.d/*-two.conf ]")
	s.awaitAll()
	s.vm.Run("systemctl restart worker")
	s.vm.Await("[ $(stat -L -c %i /proc/$(systemctl show --value -p MainPID worker)/ns/net) = $(stat -c %i " + string(netns.Of("third")) + ") ]")
	s.awaitAll()
	s.vm.Run("cp /tmp/third.yaml /etc/onboarding-agent/workloads; systemctl reload onboarding-agent")
	s.vm.Await("[ ! -e /etc/systemd/system/worker.service.d ]")
	expectText(t, s.vm.Await("onboarding-agent status --workload third"), "worker.service is no longer among the workload's units")
	s.vm.Run("systemctl stop worker; rm /etc/systemd/system/worker.service; systemctl daemon-reload")
	s.awaitAll()
}

func (s *several) reboot(t *testing.T) {
	s.vm.Reboot()
	s.awaitAll()
	for _, w := range s.all() {
		memory := s.vm.Run(fmt.Sprintf(`for name in pilot-agent envoy; do echo $name $(grep -E '^(Rss|Pss):' /proc/$(pgrep --uid istio-proxy-%[1]s --exact $name)/smaps_rollup); done
			echo relay $(grep -E '^(Rss|Pss):' /proc/$(systemctl show --value -p MainPID onboarding-relay@%[1]s)/smaps_rollup)`, w.Workload))
		t.Logf("workload %s:\n%s", w.Workload, memory)
	}
	t.Log("agent", s.vm.Run("grep -E '^(Rss|Pss):' /proc/$(systemctl show --value -p MainPID onboarding-agent)/smaps_rollup"))
	if out := s.vm.Run("systemctl --failed --plain --no-legend; journalctl --boot --output cat | grep -i 'ordering cycle' || true; ls /var/lib/onboarding-agent/versions | wc -l"); out != "1" {
		t.Errorf("want no failed unit and one version of the sidecar, and got\n%s", out)
	}
}

func (s *several) removal(t *testing.T) {
	expectText(t, s.vm.Run("onboarding-agent leave --workload third"), "no network until you run `systemctl restart third.service`")
	if names := s.first.withVM.Run(s.plane("hosts -A -o name")); len(strings.Fields(names)) != 2 {
		t.Errorf("the hosts are\n%s", names)
	}
	s.vm.Run("systemctl is-active third; systemctl restart third")
	s.vm.AwaitCall("127.0.0.1:8080", "third")
	s.first.withVM.Pod("peer").AwaitCall(s.addressOf(s.one), "subject")
	s.vm.Run("systemctl stop third")

	expectText(t, s.vm.Run("dpkg --remove onboarding-agent"), "systemctl restart one.service two.service")
	s.vm.Run("systemctl is-active one two; systemctl restart one")
	s.vm.AwaitCall("127.0.0.1:8080", "subject")
	if after := s.vm.Run(hostState); after != s.before {
		t.Errorf("the host had\n%s\nand has\n%s", s.before, after)
	}
}
