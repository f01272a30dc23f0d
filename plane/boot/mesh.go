package boot

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	meshv1 "istio.io/api/mesh/v1alpha1"
	"sigs.k8s.io/yaml"
)

// DefaultRevision is Istio's name for the control plane that has no revision.
const DefaultRevision = "default"

// Revised returns the name that an Istio object has in a revision.
func Revised(name, revision string) string {
	if revision == DefaultRevision {
		return name
	}
	return name + "-" + revision
}

// Mesh is what one revision of Istio says about its sidecars.
type Mesh struct {
	Revision string
	// Namespace is Istio's own.
	Namespace string
	// Config is the mesh config and Networks the mesh networks, as YAML.
	Config, Networks string
	// Values are the injector's, as JSON.
	Values string
	// NamespaceNetwork is the network label of Istio's namespace.
	NamespaceNetwork string
	// GatewayNetworks are the networks that have a gateway with an outside address.
	GatewayNetworks []string
}

// meshConfig is the part of Istio's MeshConfig that a sidecar needs.
type meshConfig struct {
	TrustDomain   string          `json:"trustDomain"`
	DefaultConfig json.RawMessage `json:"defaultConfig"`
}

func (m Mesh) config() (meshConfig, error) {
	var config meshConfig
	if err := yaml.Unmarshal([]byte(m.Config), &config); err != nil {
		return config, fmt.Errorf("the mesh config in ConfigMap %s/%s is not valid: %w", m.Namespace, Revised("istio", m.Revision), err)
	}
	config.TrustDomain = cmp.Or(config.TrustDomain, "cluster.local")
	return config, nil
}

// injectorValues is the part of the injector's Helm values that a sidecar needs.
type injectorValues struct {
	Global struct {
		Hub          string `json:"hub"`
		Tag          string `json:"tag"`
		Variant      string `json:"variant"`
		Network      string `json:"network"`
		MeshID       string `json:"meshID"`
		MultiCluster struct {
			ClusterName string `json:"clusterName"`
		} `json:"multiCluster"`
		Proxy struct {
			Image         string `json:"image"`
			ClusterDomain string `json:"clusterDomain"`
		} `json:"proxy"`
	} `json:"global"`
}

func (m Mesh) values() (injectorValues, error) {
	var values injectorValues
	// Read as YAML, so that a tag written as a number becomes text.
	if err := yaml.Unmarshal([]byte(m.Values), &values); err != nil {
		return values, fmt.Errorf("the values in ConfigMap %s/%s are not valid: %w", m.Namespace, Revised("istio-sidecar-injector", m.Revision), err)
	}
	return values, nil
}

func (v injectorValues) clusterID() string {
	return cmp.Or(v.Global.MultiCluster.ClusterName, "Kubernetes")
}

// Image is the proxy image that an injector gives to pods.
type Image struct {
	// Reference is empty if the injector names no image.
	Reference string
	// Version is the image's tag, less a variant such as -distroless.
	Version string
}

func (v injectorValues) image() Image {
	global := v.Global
	image := Image{Reference: global.Proxy.Image, Version: global.Tag}
	switch {
	case strings.Contains(image.Reference, "/"):
		name, _, _ := strings.Cut(image.Reference[strings.LastIndex(image.Reference, "/"):], "@")
		if _, tag, ok := strings.Cut(name, ":"); ok {
			image.Version = tag
		}
	case global.Hub != "" && global.Tag != "":
		image.Reference = global.Hub + "/" + cmp.Or(image.Reference, "proxyv2") + ":" + strings.TrimSuffix(global.Tag+"-"+global.Variant, "-")
	default:
		image.Reference = ""
	}
	image.Version = strings.TrimSuffix(strings.TrimSuffix(image.Version, "-distroless"), "-debug")
	return image
}

func (m Mesh) network(values injectorValues) string {
	return cmp.Or(m.NamespaceNetwork, values.Global.Network)
}

// gatewayWarning says so if hosts on a network have no way into the cluster's.
func (m Mesh) gatewayWarning(hostNetwork string, values injectorValues) string {
	clusterNetwork := m.network(values)
	if hostNetwork == "" || hostNetwork == clusterNetwork {
		return ""
	}
	if clusterNetwork == "" {
		return fmt.Sprintf("the group is on network %q but the cluster names no network, so Istio uses no gateway: the host dials pod addresses, and pods dial the host's", hostNetwork)
	}
	var declared meshv1.MeshNetworks
	// Networks that cannot be read declare no gateway.
	_ = yaml.Unmarshal([]byte(m.Networks), &declared)
	if len(declared.GetNetworks()[clusterNetwork].GetGateways()) > 0 || slices.Contains(m.GatewayNetworks, clusterNetwork) {
		return ""
	}
	return fmt.Sprintf("the host cannot call the cluster: it is on network %q, and no Service in %s with the label topology.istio.io/network=%s has an outside address; install an east-west gateway. Pods dial the host's address directly",
		hostNetwork, m.Namespace, clusterNetwork)
}
