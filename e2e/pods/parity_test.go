package pods

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/podcluster"
	"mesh.internal/onboarding/lab/process"
)

// direction says which end of a call is the subject, which is a pod in one namespace and a VM in the other.
type direction string

const (
	inbound     direction = "to the subject"
	outbound    direction = "from the subject"
	fromOutside direction = "to the subject from a pod with no sidecar"
)

// parityCase is some Istio config and a request. All its texts may use the variables of scene.expand.
type parityCase struct {
	name string
	// only is empty for a case that runs inbound and outbound.
	only   direction
	config string
	// request is a shell script for the caller. What it prints is the outcome.
	request string
	// logged makes the outcome the lines of the target's sidecar's log that hold $KEY, in place of that.
	logged bool
	want   string
	// onVM is the outcome of a known difference, and why says what causes it.
	onVM, why string
	// inWorkload is the outcome for one of a VM's several workloads, if that is another.
	inWorkload string
}

// settle is how long a VM gets to do as a pod does, before a known difference counts as still there.
// It outlasts the agent's refresh of the hosts file.
const settle = 7 * time.Second

// member is the label by which the Service "pool" selects.
const member = "pool: member"

func TestParity(t *testing.T) {
	c := sharedCluster(t)
	site := site{withPod: c.NewMesh(t, "with-pod"), withVM: c.NewMesh(t, "with-vm"), ingress: "ingress", outside: podcluster.Outside, trustDomain: "cluster.local"}
	site.addWorkloads("", "", "")
	c.NewMesh(t, site.ingress).InstallGateway()
	site.withVM.InstallPlane(c.Current)
	vm := site.withVM.BootHost("subject", "")
	vm.Run(site.withVM.JoinLine(c.Current, "subject"))
	site.compare(t, vm, parityCases(t))
}

// site is two namespaces with the same workloads, but that the subject is a pod in one and a VM in the other.
type site struct {
	withPod, withVM *podcluster.Mesh
	// ingress is the gateway's namespace, and outside a server that is in no mesh, if there is one.
	ingress, outside, trustDomain string
	// lacks says why a case cannot run here, if it cannot. It is nil in the lab, which runs them all.
	lacks func(parityCase) string
}

// addWorkloads takes more labels, as YAML, for the subject and for the two pods beside it.
func (s site) addWorkloads(subject, peer, other string) {
	for _, m := range []*podcluster.Mesh{s.withPod, s.withVM} {
		m.AddPod("peer", member+", "+peer)
		m.AddPod("other", member+", "+other)
		m.AddPod("outsider", `sidecar.istio.io/inject: "false"`)
		m.Apply(poolService)
	}
	s.withPod.AddPod("subject", member+", "+subject)
	s.withVM.AddGroup("subject", member+", "+subject)
}

func (s site) compare(t *testing.T, vm *podcluster.Workload, cases []parityCase) {
	podScenes, vmScenes := s.scenes(s.withPod, s.withPod.Pod("subject")), s.scenes(s.withVM, vm)
	for _, each := range cases {
		directions := []direction{inbound, outbound}
		if each.only != "" {
			directions = []direction{each.only}
		}
		for _, way := range directions {
			t.Run(each.name+"/"+string(way), func(t *testing.T) {
				if s.lacks != nil && s.lacks(each) != "" {
					t.Skip(s.lacks(each))
				}
				each.compare(t, podScenes[way], vmScenes[way])
			})
		}
	}
}

func (c parityCase) compare(t *testing.T, pod, vm scene) {
	if vm.target.Workload != "" {
		c.onVM = cmp.Or(c.inWorkload, c.onVM)
	}
	var both sync.WaitGroup
	var podErr, vmErr error
	both.Go(func() { podErr = pod.run(t, c, c.want) })
	both.Go(func() { vmErr = vm.run(t, c, cmp.Or(c.onVM, c.want)) })
	both.Wait()
	switch {
	case podErr != nil:
		t.Errorf("the case itself is wrong, since it fails with a pod: %v", podErr)
	case vmErr != nil && c.onVM != "":
		t.Errorf("the known difference has changed. If a VM now does as a pod does, take it off the case and the docs: %v", vmErr)
	case vmErr != nil:
		t.Errorf("a VM differs from a pod: %v", vmErr)
	case c.onVM != "":
		t.Logf("a known difference: %s", c.why)
	}
}

// scene is the two ends of a call, in one namespace.
type scene struct {
	site
	mesh           *podcluster.Mesh
	caller, target *podcluster.Workload
}

func (s site) scenes(m *podcluster.Mesh, subject *podcluster.Workload) map[direction]scene {
	peer := m.Pod("peer")
	m.Pod("other")
	return map[direction]scene{inbound: {s, m, peer, subject}, outbound: {s, m, subject, peer}, fromOutside: {s, m, m.Pod("outsider"), subject}}
}

// expand fills in a case's variables. $URL is the target's Service, and $POOL a Service of all the namespace's sidecars.
func (s scene) expand(text, key string) string {
	direct := func(port int) string {
		return fmt.Sprint(s.target.Address, ":", cmp.Or(s.target.HostPorts[port], port))
	}
	return strings.NewReplacer(
		"$DIRECT_8080", direct(podcluster.HTTPPort), "$DIRECT_8081", direct(podcluster.SecondHTTPPort),
		"$NAMESPACE", s.mesh.Namespace, "$KEY", key, "$OUTSIDE", s.outside, "$TRUST_DOMAIN", s.trustDomain, "$GATEWAY", podcluster.GatewayName, "$INGRESS", s.ingress,
		"$CALLER_IP", s.caller.Address, "$CALLER", s.caller.Name, "$TARGET_IP", s.target.Address, "$TARGET", s.target.Name,
		"$HOST", s.target.Name+"."+s.mesh.Namespace+".svc",
		"$URL", s.mesh.Address(s.target.Name, podcluster.HTTPPort), "$POOL", s.mesh.Address("pool", podcluster.HTTPPort),
	).Replace(text)
}

// run returns nil once the case's request gives want.
func (s scene) run(t *testing.T, c parityCase, want string) error {
	want = s.expand(want, "")
	if c.config != "" {
		// This shows that the outcome is the config's doing, and not left from another case.
		if err := s.await(t, c, func(got string) bool { return got != s.expand(c.want, "") }); err != nil {
			return fmt.Errorf("without the config: %w", err)
		}
		objects, err := cluster.Decode(s.expand(c.config, ""))
		if err != nil {
			return err
		}
		for _, object := range objects {
			defer func() {
				if err := s.mesh.Client.Delete(context.WithoutCancel(t.Context()), object); err != nil {
					t.Error(err)
				}
			}()
		}
		if err := s.mesh.ApplyObjects(t.Context(), s.mesh.Namespace, objects...); err != nil {
			return err
		}
	}
	if c.onVM != "" && want != s.expand(c.want, "") {
		time.Sleep(settle)
	}
	if err := s.await(t, c, func(got string) bool { return got == want }); err != nil {
		return fmt.Errorf("want %q: %w", want, err)
	}
	return nil
}

func (s scene) await(t *testing.T, c parityCase, accept func(string) bool) error {
	return process.Await(t.Context(), func(context.Context) error {
		got, err := s.observe(c)
		if err == nil && !accept(got) {
			err = fmt.Errorf("got %q", got)
		}
		return err
	})
}

// helpers are for the cases' requests. Each prints one line for a call.
const helpers = `
get() { curl --silent --max-time 10 "$@" || echo "curl failed with $?"; }
status() { get --output /dev/null --write-out '%{http_code}\n' "$@"; }
servers() { for i in $(seq 20); do get "$@"; done | sort --unique; }
`

func (s scene) observe(c parityCase) (string, error) {
	key := rand.Text()
	out, err := s.caller.Try(helpers + "set +e; " + s.expand(c.request, key) + "\ntrue")
	if err != nil || !c.logged {
		return strings.Join(strings.Fields(out), " "), err
	}
	// Envoy writes its access log once a second.
	time.Sleep(2 * time.Second)
	log, err := s.target.SidecarLog()
	var lines []string
	for line := range strings.Lines(log) {
		if before, _, found := strings.Cut(line, key); found {
			_, request, _ := strings.Cut(before, `"`)
			lines = append(lines, request)
		}
	}
	return strings.Join(lines, " "), err
}
