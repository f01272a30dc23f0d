package configdump

import (
	"context"
	"slices"
)

// SharedPorts finds the Services that explicit mode cannot reach. TCP carries
// no name, so Envoy sends all that arrives on a port to one Service.
type SharedPorts struct {
	Admin Admin

	shadowed []Shadowed
	version  string
}

// Shadowed is a Service whose port leads to another one.
type Shadowed struct {
	Host, By string
	Port     uint16
}

// Shadowed returns those Services. While Envoy does not answer it returns the last ones.
func (s *SharedPorts) Shadowed(ctx context.Context) ([]Shadowed, error) {
	// A new Service that loses its port changes no listener, but it does add a cluster.
	version, err := s.Admin.stats(ctx, "%5E(listener_manager%5C.lds%5C.version%7Ccluster_manager%5C.cluster_added)$")
	if err != nil || version == s.version {
		return s.shadowed, err
	}
	owners, warming, err := s.Admin.tcpOwners(ctx)
	var shadowed []Shadowed
	if err == nil && len(owners) > 0 {
		type cluster struct {
			Cluster struct {
				Name string `json:"name"`
			} `json:"cluster"`
		}
		err = eachResource(ctx, s.Admin, "resource=dynamic_active_clusters&name_regex=outbound.*&mask=cluster.name", func(c cluster) {
			if port, host, _ := parseCluster(c.Cluster.Name); owners[port] != nil && !slices.Contains(owners[port], host) {
				shadowed = append(shadowed, Shadowed{Host: host, By: owners[port][0], Port: port})
			}
		})
	}
	if err != nil {
		return s.shadowed, err
	}
	s.shadowed, s.version = shadowed, version
	if warming {
		s.version = ""
	}
	return shadowed, nil
}

// tcpOwners returns, for each port on which Envoy looks at no name, the Services that it leads to.
func (a Admin) tcpOwners(ctx context.Context) (owners map[uint16][]string, warming bool, err error) {
	type chain struct {
		Match struct {
			Names []string `json:"server_names"`
		} `json:"filter_chain_match"`
		Filters []struct {
			Config struct {
				Cluster  string `json:"cluster"`
				Weighted struct {
					Clusters []struct {
						Name string `json:"name"`
					} `json:"clusters"`
				} `json:"weighted_clusters"`
			} `json:"typed_config"`
		} `json:"filters"`
	}
	type listener struct {
		Active struct {
			Listener struct {
				Address   address `json:"address"`
				Direction string  `json:"traffic_direction"`
				Chains    []chain `json:"filter_chains"`
			} `json:"listener"`
		} `json:"active_state"`
		Warming *struct{} `json:"warming_state"`
	}
	owners = map[uint16][]string{}
	err = eachResource(ctx, a, "resource=dynamic_listeners", func(l listener) {
		warming = warming || l.Warming != nil
		active := l.Active.Listener
		if active.Direction != "OUTBOUND" || active.Address.Socket.Address != ExplicitAddress {
			return
		}
		for _, c := range slices.DeleteFunc(active.Chains, func(c chain) bool { return len(c.Match.Names) > 0 }) {
			for _, filter := range c.Filters {
				names := []string{filter.Config.Cluster}
				for _, weighted := range filter.Config.Weighted.Clusters {
					names = append(names, weighted.Name)
				}
				for _, name := range names {
					if _, host, ok := parseCluster(name); ok {
						owners[active.Address.Socket.Port] = append(owners[active.Address.Socket.Port], host)
					}
				}
			}
		}
	})
	return owners, warming, err
}

// ExplicitAddress is where every name leads in explicit mode, and where a Sidecar resource binds egress.
const ExplicitAddress = "127.0.0.2"
