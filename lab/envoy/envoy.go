// Package envoy reads what an Envoy has been given, from its admin port.
package envoy

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"k8s.io/client-go/util/cert"

	"mesh.internal/onboarding/lab/process"
)

// Config is the part of Envoy's configuration that tests look at. It holds only what Envoy has accepted.
type Config struct {
	Node string
	// Identity and Expires are those of the workload's certificate.
	Identity string
	Expires  time.Time
	// Roots are the mesh roots as PEM.
	Roots               string
	Listeners, Clusters []string
	// InboundPorts have a listener, or a filter chain of the capturing one.
	InboundPorts []int
}

// Read asks the admin port at a host:port.
func Read(ctx context.Context, client *http.Client, admin string) (Config, error) {
	var config Config
	body, err := process.Fetch(ctx, client, http.MethodGet, "http://"+admin+"/config_dump")
	if err != nil {
		return config, err
	}
	var dump struct{ Configs []section }
	if err := json.Unmarshal(body, &dump); err != nil {
		return config, err
	}
	for _, each := range dump.Configs {
		err = errors.Join(err, config.add(each))
	}
	return config, err
}

// section has the fields of all the sections of a config dump. Each fills in a few.
type section struct {
	Bootstrap struct {
		Node struct{ ID string }
	}
	Clusters []struct {
		Cluster struct{ Name string }
	} `json:"dynamic_active_clusters"`
	Listeners []struct {
		Active *struct{ Listener listener } `json:"active_state"`
	} `json:"dynamic_listeners"`
	Secrets []struct {
		Secret struct {
			Certificate struct {
				Chain inline `json:"certificate_chain"`
			} `json:"tls_certificate"`
			Validation struct {
				Roots inline `json:"trusted_ca"`
			} `json:"validation_context"`
		}
	} `json:"dynamic_active_secrets"`
}

type inline struct {
	Bytes []byte `json:"inline_bytes"`
}

type listener struct {
	Name      string
	Direction string `json:"traffic_direction"`
	Address   struct {
		Socket struct {
			Port int `json:"port_value"`
		} `json:"socket_address"`
	}
	Chains []struct {
		Match struct {
			Port int `json:"destination_port"`
		} `json:"filter_chain_match"`
	} `json:"filter_chains"`
}

func (c *Config) add(s section) error {
	c.Node += s.Bootstrap.Node.ID
	for _, each := range s.Clusters {
		c.Clusters = append(c.Clusters, each.Cluster.Name)
	}
	for _, each := range s.Listeners {
		if each.Active != nil {
			c.Listeners = append(c.Listeners, each.Active.Listener.Name)
			c.InboundPorts = append(c.InboundPorts, each.Active.Listener.inboundPorts()...)
		}
	}
	for _, each := range s.Secrets {
		c.Roots += string(each.Secret.Validation.Roots.Bytes)
		if pem := each.Secret.Certificate.Chain.Bytes; pem != nil {
			chain, err := cert.ParseCertsPEM(pem)
			if err != nil {
				return err
			}
			c.Identity, c.Expires = identity(chain[0]), chain[0].NotAfter
		}
	}
	return nil
}

func identity(certificate *x509.Certificate) string {
	if len(certificate.URIs) == 0 {
		return ""
	}
	return certificate.URIs[0].String()
}

func (l listener) inboundPorts() (ports []int) {
	own := l.Address.Socket.Port
	switch {
	case l.Direction != "INBOUND":
	case l.Name != "virtualInbound":
		ports = append(ports, own)
	default:
		for _, chain := range l.Chains {
			// The chain for the listener's own port only breaks loops.
			if port := chain.Match.Port; port != 0 && port != own {
				ports = append(ports, port)
			}
		}
	}
	return ports
}
