package boot

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"
)

const injectorConfigMap = "istio-sidecar-injector"

// injectorValues is the part of the injector's Helm values that bears on a sidecar.
type injectorValues struct {
	Global struct {
		Hub               string      `json:"hub"`
		Tag               string      `json:"tag"`
		Variant           string      `json:"variant"`
		ImagePullSecrets  secretNames `json:"imagePullSecrets"`
		Network           string      `json:"network"`
		MeshID            string      `json:"meshID"`
		CAAddress         string      `json:"caAddress"`
		CAName            string      `json:"caName"`
		PilotCertProvider string      `json:"pilotCertProvider"`
		TrustBundleName   string      `json:"trustBundleName"`
		MountMTLSCerts    flag        `json:"mountMtlsCerts"`
		LogAsJSON         flag        `json:"logAsJson"`
		Logging           struct {
			Level string `json:"level"`
		} `json:"logging"`
		MultiCluster struct {
			ClusterName string `json:"clusterName"`
		} `json:"multiCluster"`
		SDS struct {
			Token struct {
				Audience string `json:"aud"`
			} `json:"token"`
		} `json:"sds"`
		STS struct {
			ServicePort string `json:"servicePort"`
		} `json:"sts"`
		Proxy proxyValues `json:"proxy"`
	} `json:"global"`
	Pilot struct {
		Env struct {
			Ambient            flag   `json:"PILOT_ENABLE_AMBIENT"`
			ClusterTrustBundle flag   `json:"ENABLE_CLUSTER_TRUST_BUNDLE_API"`
			CompliancePolicy   string `json:"COMPLIANCE_POLICY"`
			CRLConfigMap       string `json:"PILOT_CRL_CONFIGMAP"`
			SharedMeshConfig   string `json:"SHARED_MESH_CONFIG"`
		} `json:"env"`
	} `json:"pilot"`
	Webhook struct {
		DefaultTemplates    []string          `json:"defaultTemplates"`
		Templates           map[string]string `json:"templates"`
		InjectedAnnotations map[string]string `json:"injectedAnnotations"`
	} `json:"sidecarInjectorWebhook"`

	// unreadable is the first value that has a type which the chart does not give it.
	unreadable string
}

type proxyValues struct {
	Image                string `json:"image"`
	ClusterDomain        string `json:"clusterDomain"`
	LogLevel             string `json:"logLevel"`
	ComponentLogLevel    string `json:"componentLogLevel"`
	OutlierLogPath       string `json:"outlierLogPath"`
	Tracer               string `json:"tracer"`
	ExcludeIPRanges      string `json:"excludeIPRanges"`
	ExcludeInboundPorts  string `json:"excludeInboundPorts"`
	IncludeOutboundPorts string `json:"includeOutboundPorts"`
	ExcludeOutboundPorts string `json:"excludeOutboundPorts"`
	IncludeIPRanges      string `json:"includeIPRanges"`
	IncludeInboundPorts  string `json:"includeInboundPorts"`
	Resources            struct {
		Limits struct {
			CPU    string `json:"cpu"`
			Memory string `json:"memory"`
		} `json:"limits"`
	} `json:"resources"`
}

// flag is a value that people write as true or as "true".
type flag bool

func (f *flag) UnmarshalJSON(data []byte) error {
	*f = flag(strings.EqualFold(strings.Trim(string(data), `"`), "true"))
	return nil
}

// secretNames passes over a list of another shape, which names no Secret for a pod either.
type secretNames []string

func (s *secretNames) UnmarshalJSON(data []byte) error {
	var names []string
	if json.Unmarshal(data, &names) == nil {
		*s = names
	}
	return nil
}

func (m Mesh) values() (injectorValues, error) {
	var values injectorValues
	// For these two, an empty text would capture nothing.
	values.Global.Proxy.IncludeIPRanges, values.Global.Proxy.IncludeInboundPorts = "*", "*"
	// Read as YAML, so that a tag or a port written as a number becomes text.
	var err error
	values.unreadable, err = tolerate(yaml.Unmarshal([]byte(m.Values), &values),
		"global", "global.proxy", "global.proxy.clusterDomain", "global.meshID", "global.multiCluster", "global.multiCluster.clusterName")
	if err != nil {
		return values, fmt.Errorf("the values in ConfigMap %s/%s are not valid: %w", m.Namespace, Revised(injectorConfigMap, m.Revision), err)
	}
	return values, nil
}

// tolerate returns the field that a decoder passed over for its type, having read the rest.
// It returns the error if that is of another kind, or for a field that a generation rests on.
func tolerate(err error, needed ...string) (string, error) {
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mistyped.Field != "" && !slices.Contains(needed, mistyped.Field) {
		return mistyped.Field, nil
	}
	return "", err
}

func (v injectorValues) clusterID() string {
	return cmp.Or(v.Global.MultiCluster.ClusterName, "Kubernetes")
}

// wholeUnits rounds a quantity up, as the kubelet does for a variable. It is empty for none.
func wholeUnits(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil || quantity.Sign() <= 0 {
		return "", err
	}
	return fmt.Sprint(quantity.Value()), nil
}
