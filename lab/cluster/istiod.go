package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"mesh.internal/onboarding/lab/process"
)

// What the lab's Istio is called.
const (
	IstioNamespace = "istio-system"
	ClusterID      = "lab"
	// IstioVersion is the tag of the injector's proxy image and the version of
	// the lab's sidecar package.
	IstioVersion = "1.32.0"
)

// IstiodOptions describes one revision of Istio.
type IstiodOptions struct {
	// Revision is empty for the default one.
	Revision string
	// MeshConfig is YAML that adds to the lab's mesh config, and has no defaultConfig.
	MeshConfig string
	// Hub and Tag name the injector's proxy image, if not one that does not exist.
	Hub, Tag string
	// Env adds to istiod's environment, as NAME=value.
	Env []string
}

// Istiod is a running istiod.
type Istiod struct {
	*process.Process
	Revision string
	// Address is the TLS port for sidecars, which is 15012 in a real cluster.
	Address string
	// Debug is the URL under which /debug and /metrics are served.
	Debug string
}

// ConfigureIstio creates what installing a revision of Istio would, short of istiod.
func (c *Cluster) ConfigureIstio(ctx context.Context, options IstiodOptions) error {
	if err := c.CreateNamespace(ctx, IstioNamespace); err != nil {
		return err
	}
	suffix, revision := "", "default"
	if options.Revision != "" {
		suffix, revision = "-"+options.Revision, options.Revision
	}
	mesh := fmt.Sprintf(`defaultConfig:
  discoveryAddress: istiod%s.%s.svc:15012
  terminationDrainDuration: 1s
  proxyMetadata:
    CLOUD_PLATFORM: none
%s`, suffix, IstioNamespace, options.MeshConfig)
	values := fmt.Sprintf(`{"revision": %q, "global": {"hub": %q, "tag": %q, "istioNamespace": %q,
  "meshID": "", "network": "", "multiCluster": {"clusterName": %q}, "proxy": {"image": "proxyv2", "clusterDomain": "cluster.local"}}}`,
		options.Revision, cmp.Or(options.Hub, "registry.invalid/istio"), cmp.Or(options.Tag, IstioVersion), IstioNamespace, ClusterID)
	return c.Apply(ctx, IstioNamespace, fmt.Sprintf(`
apiVersion: v1
kind: ConfigMap
metadata: {name: istio%[1]s, labels: {istio.io/rev: %[2]q}}
data: {mesh: %[3]q, meshNetworks: "networks: {}"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: istio-sidecar-injector%[1]s, labels: {istio.io/rev: %[2]q}}
data: {values: %[4]q}`, suffix, revision, mesh, values))
}

// StartIstiod installs a revision of Istio and runs its istiod. Revisions share one CA.
func (c *Cluster) StartIstiod(ctx context.Context, options IstiodOptions) (*Istiod, error) {
	if err := c.ConfigureIstio(ctx, options); err != nil {
		return nil, err
	}
	secure, secureErr := c.Group.Address()
	plain, plainErr := c.Group.Address()
	monitoring, monitoringErr := c.Group.Address()
	if err := errors.Join(secureErr, plainErr, monitoringErr); err != nil {
		return nil, err
	}
	name, env := "istiod", []string{
		"POD_NAMESPACE=" + IstioNamespace, "CLUSTER_ID=" + ClusterID, "CLOUD_PLATFORM=none",
		"INJECT_ENABLED=false", "VALIDATION_WEBHOOK_CONFIG_NAME=", "INJECTION_WEBHOOK_CONFIG_NAME=",
		// With no lease to wait out, a restarted istiod publishes its roots at once.
		"ENABLE_LEADER_ELECTION=false",
	}
	if options.Revision != "" {
		name += "-" + options.Revision
		env = append(env, "REVISION="+options.Revision)
	}
	started, err := c.run(ctx, process.Spec{
		Name:  name,
		Env:   append(append(env, "POD_NAME="+name), options.Env...),
		Ready: process.Answers(http.DefaultClient, "http://"+plain+"/ready"),
	}, "pilot-discovery", "discovery", "--kubeconfig", c.Kubeconfig, "--secureGRPCAddr", secure, "--httpAddr", plain,
		"--monitoringAddr", monitoring, "--grpcAddr=", "--httpsAddr=", "--ctrlz_port=0", "--shutdownDuration=1s")
	if err != nil {
		return nil, err
	}
	return &Istiod{Process: started, Revision: options.Revision, Address: secure, Debug: "http://" + monitoring}, nil
}
