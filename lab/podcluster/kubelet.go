package podcluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	core "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

// Pods are routed, not bridged, so that Services work without the module br_netfilter.
const podNetwork = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "` + podRange + `", "routes": [{"dst": "0.0.0.0/0"}]}}]}`

// The lab may lack CAP_SYS_RESOURCE, so neither program lowers an OOM score or reserves resources.
const (
	containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + pauseImage + `"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = %q}`

	kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDomain: cluster.local
clusterDNS: [` + nodeAddress + `]
featureGates: {KubeletInUserNamespace: true}
oomScoreAdj: 0
cgroupsPerQOS: false
enforceNodeAllocatable: []
# How full this machine is must not matter.
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%}`
)

// startKubelet returns once the node can take pods.
func (c *Cluster) startKubelet(ctx context.Context) error {
	kubelet, kubeletErr := programs.Find(ctx, "kubelet")
	proxy, proxyErr := programs.Find(ctx, "kube-proxy")
	if err := errors.Join(kubeletErr, proxyErr, c.writeFiles(map[string]string{
		"cni/pods.conflist": podNetwork, "containerd.toml": fmt.Sprintf(containerdConfig, c.path("cni")), "kubelet.yaml": kubeletConfig,
	})); err != nil {
		return err
	}
	for _, spec := range []process.Spec{{
		Name: "containerd", Command: []string{"containerd", "--config", c.path("containerd.toml")},
		Env: []string{"SSL_CERT_FILE=" + c.path(cluster.ServingCertificate)},
		Ready: func(ctx context.Context) error {
			_, err := c.node.Run(ctx, "ctr --connect-timeout 1s version")
			return err
		},
	}, {
		// The size and the timers of connection tracking are this machine's to set.
		Name: "kube-proxy", Command: []string{proxy, "--kubeconfig", c.Kubeconfig, "--proxy-mode=iptables", "--cluster-cidr", podRange, "--oom-score-adj=0",
			"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0", "--bind-address", nodeAddress},
	}, {
		Name: "kubelet", Command: []string{kubelet, "--config", c.path("kubelet.yaml"), "--kubeconfig", c.Kubeconfig, "--node-ip", nodeAddress},
		Ready: c.nodeReady,
	}} {
		if err := c.startInNode(ctx, spec); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) startInNode(ctx context.Context, spec process.Spec) error {
	spec.Command = slices.Concat(c.node.Enter(), spec.Command)
	_, err := c.Group.Start(ctx, spec)
	return err
}

func (c *Cluster) nodeReady(ctx context.Context) error {
	var registered core.Node
	if err := c.Client.Get(ctx, client.ObjectKey{Name: "node"}, &registered); err != nil {
		return err
	}
	if taints := registered.Spec.Taints; len(taints) > 0 {
		return fmt.Errorf("the node has the taint %s", taints[0].Key)
	}
	return nil
}
