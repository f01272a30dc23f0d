package plane

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"mesh.internal/onboarding/plane/absent"
	"mesh.internal/onboarding/plane/action"
	"mesh.internal/onboarding/plane/admit"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/audit"
	"mesh.internal/onboarding/plane/authority"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/discovery"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/enroll/token"
	"mesh.internal/onboarding/plane/externalworkload"
	"mesh.internal/onboarding/plane/hosts"
	"mesh.internal/onboarding/plane/install"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/link"
	"mesh.internal/onboarding/plane/link/tunnel"
	"mesh.internal/onboarding/plane/metrics"
	"mesh.internal/onboarding/plane/packages"
	"mesh.internal/onboarding/plane/replica"
	"mesh.internal/onboarding/plane/rollout"
)

// parts are the pieces of a replica that more than one other needs.
type parts struct {
	Options
	mgr       manager.Manager
	cluster   kube.Cluster
	metrics   *metrics.Metrics
	log       *slog.Logger
	self      *replica.Replica
	authority *authority.Authority
	attestor  *attest.Attestor
	source    *boot.Source
	sidecars  *packages.Repository
	agents    *packages.Agents
	enroller  *enroll.Enroller
	hosts     *hosts.Hosts
	live      client.Client
	targets   discovery.Targets
}

const eventSource = "onboarding-plane"

func newParts(ctx context.Context, mgr manager.Manager, options Options, log *slog.Logger) (*parts, error) {
	live, err := client.New(mgr.GetConfig(), client.Options{Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient()})
	if err != nil {
		return nil, err
	}
	leases, err := coordinationclient.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	p := &parts{
		Options: options, mgr: mgr, log: log, live: live,
		targets: discovery.Targets{Cluster: mgr.GetClient(), Namespace: options.Namespace, Ranges: options.ScrapeRanges, Log: log},
		cluster: kube.Cluster{Client: mgr.GetClient(), Live: live},
		metrics: metrics.New(ctrlmetrics.Registry),
		self:    replica.New(leases, options.Namespace, options.Replica, options.Timing.Lease(), log),
		source: boot.NewSource(boot.Cluster{Reader: mgr.GetClient(), Live: live, Runs: hosts.RunsRevision(mgr.GetClient())},
			options.IstioNamespace, options.Boot),
	}
	if p.attestor, err = attest.New(ctx, options.Identity); err != nil {
		return nil, err
	}
	if p.sidecars, err = packages.New(options.Sidecars, p.cluster, options.Namespace, p.source, log); err != nil {
		return nil, err
	}
	if p.agents, err = packages.NewAgents(options.PackageDir, options.AgentReleaseDir, log); err != nil {
		return nil, err
	}
	if p.authority, err = authority.Open(ctx, live, authority.Options{
		Namespace: p.Namespace, Endpoint: p.Endpoint, Names: p.names(), TLS: p.TLS, PropagationDelay: p.Boot.PropagationDelay,
	}); err != nil {
		return nil, err
	}
	p.self.Publish(func() replica.Contact {
		certificate, _ := p.authority.Certificate(nil)
		return replica.Contact{Address: p.peerAddress(), Certificate: certificate}
	})
	if p.ClusterName == "" {
		if p.ClusterName, err = boot.NewSource(boot.Cluster{Reader: live}, options.IstioNamespace, options.Boot).ClusterID(ctx); err != nil {
			return nil, err
		}
	}
	events := mgr.GetEventRecorder(eventSource)
	p.enroller = &enroll.Enroller{
		Cluster: p.cluster, Namespace: p.Namespace, Serves: p.serves, Ledger: token.NewLedger(p.cluster, enroll.CountOfToken(p.cluster)),
		Attestor: p.attestor, Admitter: admit.New(p.cluster, p.admission()), Events: events, Metrics: p.metrics, Log: log,
	}
	p.hosts = hosts.New(hosts.Options{
		Cluster: p.cluster, Namespace: p.Namespace, Serves: p.serves, Replica: p.self, Authorize: p.enroller.Authorize, Source: p.source,
		Minter: boot.NewMinter(p.cluster, p.MeshTokenTTL), Packages: p.sidecars.Find, Timing: p.Timing, Retention: p.Retention, AskRanges: p.AskRanges,
		AgentReleases: p.agents.Find, LookUpSilent: p.enroller.LookUpSilent, Events: events, Metrics: p.metrics, Log: log,
	})
	return p, nil
}

func (p *parts) admission() admit.Options {
	options := admit.Options{Trusts: p.attestor.Trusts, Clouds: p.attestor.Clouds()}
	for _, issuer := range p.Identity.JWT.Issuers {
		options.Issuers = append(options.Issuers, issuer.Issuer)
	}
	return options
}

// addControllers gives the manager all that runs in the background.
func (p *parts) addControllers(ctx context.Context) error {
	events := p.mgr.GetEventRecorder(eventSource)
	follow := func(run func(context.Context)) error {
		return p.mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { run(ctx); return nil }))
	}
	return errors.Join(
		enroll.Index(ctx, p.mgr.GetFieldIndexer()),
		audit.Log{Leading: p.self.Leading, Events: events, Logger: p.log}.Follow(ctx, p.mgr.GetCache()),
		action.Requests{Cache: p.cluster, Live: p.live, Replica: p.self, Advertisement: p.authority.Advertisement}.Setup(p.mgr),
		(&token.Issuer{Cluster: p.cluster, Replica: p.self, Advertisement: p.authority.Advertisement}).Setup(p.mgr),
		(&absent.Controller{Cluster: p.cluster, Serves: p.serves, Replica: p.self}).Setup(p.mgr),
		follow(p.targets.KeepToken),
		p.mgr.Add(p.self),
		p.hosts.Setup(ctx, p.mgr),
		(&rollout.Controller{
			Cluster: p.cluster, Namespace: p.Namespace, Serves: p.serves, Source: p.source, Replica: p.self, Events: events, Metrics: p.metrics, Log: p.log,
		}).Setup(p.mgr),
		admit.SetupPolicyStatus(p.mgr, p.self, p.admission()),
		externalworkload.Setup(p.mgr, externalworkload.Options{
			Replica: p.self, Admission: p.admission(), ClusterName: p.ClusterName, PlaneNamespace: p.Namespace,
			IstioNamespace: p.IstioNamespace, Namespaces: p.Namespaces, TrustDomain: p.trustDomain, Log: p.log,
		}),
		follow(func(ctx context.Context) { p.authority.Follow(ctx, p.cluster, p.self.Leading, p.log) }),
		follow(func(ctx context.Context) { p.source.FollowBundles(ctx, func() { p.hosts.Revisit(ctx) }) }),
		follow(func(ctx context.Context) { p.sidecars.Run(ctx, func() { p.hosts.Revisit(ctx) }) }),
		follow(func(ctx context.Context) { p.agents.Run(ctx, func() { p.hosts.Revisit(ctx) }) }),
	)
}

func (p *parts) trustDomain(ctx context.Context, group *networkingv1.WorkloadGroup) (string, error) {
	template, err := p.source.Template(ctx, group)
	if err != nil {
		return "", err
	}
	return template.TrustDomain(), nil
}

func (p *parts) linkServer(ctx context.Context) (*link.Server, error) {
	router, err := tunnel.NewRouter(ctx, p.mgr.GetCache(), p.source, p.IstiodUpstreams)
	if err != nil {
		return nil, err
	}
	return link.NewServer(link.Options{
		Names: p.names(), TrustBundle: p.authority.TrustBundle, Timing: p.Timing, CloudRecheck: p.CloudRecheck,
		Replica: p.self, Hosts: p.hosts, Router: router, OpenPackage: p.openPackage, Metrics: p.metrics, Log: p.log,
		Enroller: p.enroller, Cluster: p.cluster, OpenCompressed: p.sidecars.OpenCompressed,
	}), nil
}

func (p *parts) openPackage(ctx context.Context, sha256 string) (*os.File, error) {
	if file, err := p.agents.Open(sha256); !errors.Is(err, packages.ErrNotFound) {
		return file, err
	}
	return p.sidecars.Open(ctx, sha256)
}

func (p *parts) installHandler(ctx context.Context) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/install/", install.NewHandler(install.Options{
		Endpoint: p.Endpoint, TrustBundle: p.authority.TrustBundle, PackageDir: p.PackageDir, Log: p.log,
		CompleteToken: func(short string) (string, error) { return token.Complete(p.authority.Advertisement(), short) },
		Sidecar: func(revision, architecture string) string {
			image, err := p.source.Image(ctx, cmp.Or(revision, boot.DefaultRevision))
			if err != nil {
				return ""
			}
			found, _ := p.sidecars.Find(image, "", architecture)
			file, err := p.sidecars.Open(ctx, found.GetSha256())
			if err != nil {
				return ""
			}
			defer file.Close()
			return file.Name()
		},
	}))
	return mux
}
