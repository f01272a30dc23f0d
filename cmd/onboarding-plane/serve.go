package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/kube/logdedup"
	"mesh.internal/onboarding/plane/packages"
)

// serveFlags are the plane's options, and the flags that need reading first.
type serveFlags struct {
	plane.Options
	addresses, upstreams    []string
	releases, mirrors       []string
	askRanges, scrapeRanges []string
	mode, identityFile      string
	level                   slog.Level
}

func newServeCommand(cluster *clusterFlags) *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:     "serve",
		Short:   "Run one replica of the plane",
		Example: "  onboarding-plane serve --advertise plane.example.com:15443 --namespaces shop",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flags.complete(cmd, cluster); err != nil {
				return exitError{code: 2, err: err}
			}
			// Nearly all of the heap is idle links, and little is garbage.
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(40)
			}
			handler := slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: flags.level, ReplaceAttr: namesAsText})
			libraries := logr.FromSlogHandler(logdedup.New(handler))
			ctrllog.SetLogger(libraries)
			klog.SetLogger(libraries)
			config, err := cluster.config()
			if err != nil {
				return err
			}
			// Compressing a fleet's records takes longer than sending them within a cluster.
			config.DisableCompression = true
			return plane.Run(cmd.Context(), config, flags.Options, slog.New(handler))
		},
	}
	flags.addTo(cmd)
	return cmd
}

// namesAsText logs NAMESPACE/NAME, as an operator would search for it.
func namesAsText(_ []string, attr slog.Attr) slog.Attr {
	if name, ok := attr.Value.Any().(types.NamespacedName); ok {
		attr.Value = slog.StringValue(name.String())
	}
	return attr
}

func (s *serveFlags) addTo(cmd *cobra.Command) {
	hostname, _ := os.Hostname()
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&s.Endpoint, "advertise", "", "`HOST:PORT` at which hosts reach the plane")
	f.StringSliceVar(&s.Aliases, "alias", nil, "other `names` by which hosts know the plane")
	f.StringSliceVar(&s.Namespaces, "namespaces", nil, "`namespaces` whose groups hosts may join")
	f.BoolVar(&s.AllNamespaces, "all-namespaces", false, "let hosts join groups of any namespace")
	f.StringVar(&s.Listen, "listen", ":15443", "`address` for hosts")
	f.StringVar(&s.HealthListen, "health-listen", ":9082", "`address` for /healthz, /readyz, /metrics and /targets")
	f.StringVar(&s.PeerAddress, "peer-address", "", "`IP` address at which other replicas reach this one; by default that of --listen")
	f.StringVar(&s.Replica, "replica", hostname, "`name` of this replica, which no other may share")

	f.StringVar(&s.TLS.CertFile, "tls-cert", "", "PEM certificate `file` to serve in place of one from the plane's own CA")
	f.StringVar(&s.TLS.KeyFile, "tls-key", "", "PEM key `file` of --tls-cert")
	f.BoolVar(&s.TLS.Plaintext, "plaintext", false, "serve without TLS, behind a gateway that terminates it")
	f.StringVar(&s.TLS.TrustBundleFile, "trust-bundle", "", "PEM `file` of the roots by which hosts verify the advertised endpoint")
	f.StringVar(&s.identityFile, "identity-config", "", "`file` that lists the cloud accounts and OIDC issuers to trust")

	f.StringVar(&s.IstioNamespace, "istio-namespace", "istio-system", "`namespace` of istiod")
	f.StringVar(&s.ClusterName, "cluster-name", "", "this cluster's `key` in connectedClusters; by default Istio's cluster id")
	f.StringSliceVar(&s.addresses, "istiod-address", nil, "`[REVISION=]HOST:PORT` that sidecars dial in place of the tunnel")
	f.StringSliceVar(&s.upstreams, "istiod-upstream", nil, "`[REVISION=]HOST:PORT` that the tunnel dials in place of istiod's Service")
	f.StringVar(&s.mode, "default-mode", "transparent", "`mode` of a group that names none: transparent or explicit")
	f.StringVar(&s.PackageDir, "package-dir", "", "`directory` of the agent's packages, for the install script")
	f.StringVar(&s.AgentReleaseDir, "agent-release-dir", "", "`directory` of more releases of the agent, for an AgentRollout")
	f.BoolVar(&s.Sidecars.Image, "sidecar-image", true, "take sidecars from the injector's proxy image; off by default if another source is given")
	f.StringSliceVar(&s.Sidecars.PullSecrets, "sidecar-pull-secret", nil, "`Secret` in the plane's namespace with which to pull that image")
	f.StringVar(&s.Sidecars.RootsFile, "sidecar-registry-ca", "", "PEM `file` of roots, beside the system's, by which to verify that image's registry")
	f.StringSliceVar(&s.mirrors, "sidecar-mirror", nil, "`FROM=TO`: pull the images whose names start with FROM from TO")
	f.StringSliceVar(&s.Boot.AllowedImages, "sidecar-image-allow", nil, "`REGISTRY/PATH`, beside the mesh's own, from which a group may name a proxy image")
	f.StringArrayVar(&s.releases, "sidecar-release", nil, "`VERSION,ARCHITECTURE,SHA256,URL` of an istio-sidecar .deb to offer")
	f.StringVar(&s.Sidecars.Dir, "sidecar-dir", "", "`directory` of istio-sidecar .deb files to offer")
	f.StringVar(&s.Sidecars.CacheDir, "sidecar-cache", "", "`directory` for fetched sidecars; by default a temporary one")

	durationFlag(cmd, &s.Boot.PropagationDelay, "propagation-delay", 10*time.Second, "time to allow for callers to learn that a host is out of rotation")
	durationFlag(cmd, &s.Timing.LostAfter, "lost-after", 30*time.Second, "longest time that a host keeps its traffic after its heartbeats stop")
	durationFlag(cmd, &s.Timing.RemoveAfter, "remove-after", 5*time.Minute, "time without heartbeats after which a host's registration is removed")
	durationFlag(cmd, &s.Timing.Grace, "admission-grace", 5*time.Minute, "time for which a host stays once policy no longer admits it")
	durationFlag(cmd, &s.Timing.BrakeLimit, "brake-limit", time.Hour, "longest time that hosts stay in rotation when most of a group disconnects at once")
	f.StringSliceVar(&s.scrapeRanges, "scrape-ranges", nil, "`CIDRs` whose hosts are listed for Prometheus, or none; by default all")
	f.StringSliceVar(&s.askRanges, "ask-sidecars", nil, "`CIDRs` in which the plane may check a disconnected host's sidecar, or none; by default all")
	durationFlag(cmd, &s.MeshTokenTTL, "mesh-token-ttl", time.Hour, "lifetime of the tokens with which sidecars ask for a certificate")
	durationFlag(cmd, &s.CloudRecheck, "cloud-recheck", time.Hour, "mean time between look-ups of a connected cloud host")
	durationFlag(cmd, &s.Retention.AttestedHosts, "keep-attested-hosts", 30*day, "time to keep the enrollment of an absent cloud or OIDC host; 0 is for ever")
	durationFlag(cmd, &s.Retention.TokenHosts, "keep-token-hosts", 0, "time to keep the enrollment of an absent token host; 0 is for ever")
	durationFlag(cmd, &s.Retention.EphemeralHosts, "keep-ephemeral-hosts", 30*time.Minute,
		"time to keep the enrollment of an absent ECS task, or host of an ephemeral token; 0 is for ever")
	durationFlag(cmd, &s.Retention.Tokens, "keep-tokens", 7*day, "time to keep a join token after it expires; 0 is for ever")

	f.TextVar(&s.level, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
	f.BoolVar(&s.Profiling, "profiling", false, "serve /debug/pprof/ on --health-listen")
}

func (s *serveFlags) complete(cmd *cobra.Command, cluster *clusterFlags) error {
	s.Namespace = cluster.planeNamespace
	if !cmd.Flags().Changed("sidecar-image") {
		s.Sidecars.Image = s.Sidecars.Dir == "" && len(s.releases) == 0
	}
	var errs [5]error
	s.AskRanges, errs[3] = hostRanges("--ask-sidecars", s.askRanges, s.Endpoint)
	s.ScrapeRanges, errs[4] = hostRanges("--scrape-ranges", s.scrapeRanges, s.Endpoint)
	s.Boot.IstiodAddresses, errs[0] = byRevision("--istiod-address", s.addresses)
	s.IstiodUpstreams, errs[1] = byRevision("--istiod-upstream", s.upstreams)
	if s.identityFile != "" {
		s.Identity, errs[2] = attest.LoadConfig(s.identityFile)
	}
	for _, text := range s.releases {
		release, err := packages.ParseRelease(text)
		if err != nil {
			return fmt.Errorf("cannot read --sidecar-release: %w", err)
		}
		s.Sidecars.Releases = append(s.Sidecars.Releases, release)
	}
	for _, text := range s.mirrors {
		mirror, err := packages.ParseMirror(text)
		if err != nil {
			return fmt.Errorf("cannot read --sidecar-mirror: %w", err)
		}
		s.Sidecars.Mirrors = append(s.Sidecars.Mirrors, mirror)
	}
	switch s.mode {
	case "transparent":
		s.Boot.DefaultMode = onboardingv1.Mode_MODE_TRANSPARENT
	case "explicit":
		s.Boot.DefaultMode = onboardingv1.Mode_MODE_EXPLICIT
	default:
		return fmt.Errorf("--default-mode is %q; use transparent or explicit", s.mode)
	}
	return errors.Join(append(errs[:], s.Validate())...)
}

// hostRanges reads a flag that says where hosts may be dialled. A plane that is advertised on loopback serves only its own machine, so by default it dials no other.
func hostRanges(flag string, values []string, endpoint string) (ranges []netip.Prefix, err error) {
	switch advertised, _ := netip.ParseAddrPort(endpoint); {
	case slices.Equal(values, []string{"none"}):
		return nil, nil
	case len(values) == 0 && advertised.Addr().IsLoopback():
		values = []string{"127.0.0.0/8"}
	case len(values) == 0:
		values = []string{"0.0.0.0/0", "::/0"}
	}
	for _, value := range values {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(value))
		if err != nil {
			return nil, fmt.Errorf("%s has %.60q; give CIDRs such as 10.0.0.0/8, or none", flag, value)
		}
		ranges = append(ranges, prefix.Masked())
	}
	return ranges, nil
}

func byRevision(flag string, values []string) (map[string]string, error) {
	addresses := map[string]string{}
	for _, value := range values {
		revision, address, named := strings.Cut(value, "=")
		if !named {
			revision, address = boot.DefaultRevision, value
		}
		if host, port, err := net.SplitHostPort(address); err != nil || host == "" || port == "" || revision == "" {
			return nil, fmt.Errorf("%s is %q; give [REVISION=]HOST:PORT, as in istiod.example.com:15012", flag, value)
		}
		if addresses[revision] != "" {
			return nil, fmt.Errorf("%s names revision %q twice; keep one", flag, revision)
		}
		addresses[revision] = address
	}
	return addresses, nil
}
