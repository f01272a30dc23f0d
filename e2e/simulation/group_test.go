package simulation

import (
	"fmt"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/rollout"
)

// The sidecar's versions, and what is wrong with them.
const (
	firstVersion = "1.30.0"
	goodVersion  = "1.30.1"
	crashes      = "1.30.2-crashes"
	breaksApp    = "1.30.3-breaks-app"
	killsHost    = "1.30.4-kills-host"

	// badLabel is a label with which no sidecar starts.
	badLabel = "bad"
	// The application answers a probe on any port but this.
	wrongPort = 9
	appPort   = 8080
)

func isBadVersion(version string) bool { return strings.Contains(version, "-") }

// settings are the parts of a WorkloadGroup that a history edits.
type settings struct {
	label, account, revision, budget string
	probePort                        uint32
}

type group struct {
	*world
	name     string
	settings settings
	// rollout is nil for a group that has none.
	rollout *onboarding.SidecarRolloutSpec
	status  onboarding.GroupRollout
	state   *onboarding.GroupState
	members []*host
	// dependencyDown fails the application on every host.
	dependencyDown bool
	// stale says that the rollout has news to look at.
	stale bool
	// failed names the present change, once the plane has had time to know that it failed.
	failed string
}

func (g *group) key() types.NamespacedName {
	return types.NamespacedName{Namespace: namespace, Name: g.name}
}

// touch tells the plane of an edit.
func (g *group) touch() {
	g.stale = true
	if g.failed != g.changeOf(g.generation()) {
		g.failed = ""
	}
	for _, h := range g.members {
		h.changed()
	}
}

func (g *group) plan(settings settings) rollout.Plan {
	built := g.templates.of(g.name, settings)
	if g.rollout == nil {
		return rollout.NewPlan(nil, built.group, built.template.MeshImage)
	}
	whole := &onboarding.SidecarRollout{Spec: *g.rollout, Status: onboarding.SidecarRolloutStatus{Groups: []onboarding.GroupRollout{g.status}}}
	return rollout.NewPlan(whole, built.group, built.template.MeshImage)
}

func (g *group) generation() string {
	return g.templates.of(g.name, g.settings).template.Generation(g.plan(g.settings).Release())
}

type templates struct {
	built    map[builtKey]built
	restored map[string]*boot.Template
	packages map[string]*onboardingv1.Package
}

type builtKey struct {
	name string
	settings
}

type built struct {
	group    *networkingv1.WorkloadGroup
	template *boot.Template
}

func newTemplates() *templates {
	return &templates{built: map[builtKey]built{}, restored: map[string]*boot.Template{}, packages: map[string]*onboardingv1.Package{}}
}

func planeSettings() boot.Settings {
	return boot.Settings{DefaultMode: onboardingv1.Mode_MODE_TRANSPARENT, PropagationDelay: propagationDelay}
}

func (all *templates) of(name string, s settings) built {
	if found, ok := all.built[builtKey{name, s}]; ok {
		return found
	}
	group := new(networkingv1.WorkloadGroup)
	group.Namespace, group.Name, group.UID = namespace, name, types.UID(name)
	group.Annotations = map[string]string{"onboarding.mesh.internal/max-unavailable": s.budget}
	group.Spec.Template = &networking.WorkloadEntry{ServiceAccount: s.account, Ports: map[string]uint32{"http": appPort}, Labels: map[string]string{"edit": s.label}}
	group.Spec.Probe = &networking.ReadinessProbe{HealthCheckMethod: &networking.ReadinessProbe_TcpSocket{TcpSocket: &networking.TCPHealthCheckConfig{Port: appPort + s.probePort}}}
	if s.probePort == wrongPort {
		group.Spec.GetProbe().GetTcpSocket().Port = wrongPort
	}
	values := fmt.Sprintf(`{"global": {"hub": "example.com", "tag": %q, "proxy": {"image": "proxyv2"}}}`, firstVersion)
	template, err := boot.NewTemplate(group, boot.Mesh{Revision: s.revision, Namespace: "istio-system", Values: values}, planeSettings())
	if err != nil {
		panic(err)
	}
	all.built[builtKey{name, s}] = built{group, template}
	return built{group, template}
}

func (all *templates) restore(inputs string) *boot.Template {
	if _, ok := all.restored[inputs]; !ok {
		all.restored[inputs] = boot.Restore(inputs, planeSettings())
	}
	return all.restored[inputs]
}

func (all *templates) find(_ boot.Image, version, _ string) (*onboardingv1.Package, error) {
	if version == "" {
		version = firstVersion
	}
	if all.packages[version] == nil {
		all.packages[version] = &onboardingv1.Package{Version: version, Sha256: version}
	}
	return all.packages[version], nil
}
