package configdump

import (
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Inbound is how Envoy takes requests, and where it sends them.
type Inbound struct {
	// Captures says that it has the listener for captured connections.
	Captures bool
	// Ports have a listener of their own, as in explicit mode.
	Ports []uint16
	// Endpoints holds each port whose requests a Sidecar resource sends to a
	// defaultEndpoint. The address is not valid if that is a Unix socket.
	Endpoints map[uint16]netip.AddrPort
}

// EndpointPorts returns the ports of the host's own address, in ascending order, to which a Sidecar resource sends requests.
func (in *Inbound) EndpointPorts() (ports []uint16) {
	if in == nil {
		return nil
	}
	for _, endpoint := range in.Endpoints {
		if endpoint.IsValid() && !endpoint.Addr().IsLoopback() {
			ports = append(ports, endpoint.Port())
		}
	}
	slices.Sort(ports)
	return ports
}

type address struct {
	Socket struct {
		Address string `json:"address"`
		Port    uint16 `json:"port_value"`
	} `json:"socket_address"`
}

// inbound also reports whether a listener is about to take over, which will change no stat.
func (a Admin) inbound(ctx context.Context, explicit bool) (in Inbound, warming bool, err error) {
	type listener struct {
		Name   string `json:"name"`
		Active *struct {
			Listener struct {
				Address   address `json:"address"`
				Direction string  `json:"traffic_direction"`
			} `json:"listener"`
		} `json:"active_state"`
		Warming *struct{} `json:"warming_state"`
	}
	query := "resource=dynamic_listeners"
	if !explicit {
		query += "&name_regex=virtualInbound"
	}
	err = eachResource(ctx, a, query, func(l listener) {
		switch warming = warming || l.Warming != nil; {
		case l.Active == nil || l.Active.Listener.Direction != "INBOUND":
		case l.Name == "virtualInbound":
			in.Captures = true
		default:
			in.Ports = append(in.Ports, l.Active.Listener.Address.Socket.Port)
		}
	})
	slices.Sort(in.Ports)
	if err == nil {
		in.Endpoints, err = a.endpoints(ctx)
	}
	return in, warming, err
}

func (a Admin) endpoints(ctx context.Context) (map[uint16]netip.AddrPort, error) {
	type cluster struct {
		Cluster struct {
			Name       string `json:"name"`
			Assignment struct {
				Localities []struct {
					Endpoints []struct {
						Endpoint struct {
							Address address `json:"address"`
						} `json:"endpoint"`
					} `json:"lb_endpoints"`
				} `json:"endpoints"`
			} `json:"load_assignment"`
		} `json:"cluster"`
	}
	endpoints := map[uint16]netip.AddrPort{}
	return endpoints, eachResource(ctx, a, "resource=dynamic_active_clusters&name_regex=inbound.*", func(c cluster) {
		port, _, ok := parseCluster(c.Cluster.Name)
		for _, locality := range c.Cluster.Assignment.Localities {
			if ok && len(locality.Endpoints) > 0 {
				socket := locality.Endpoints[0].Endpoint.Address.Socket
				ip, _ := netip.ParseAddr(socket.Address)
				endpoints[port] = netip.AddrPortFrom(ip.WithZone(""), socket.Port)
			}
		}
	})
}

// parseCluster reads a name in Istio's form, DIRECTION|PORT|SUBSET|HOST.
func parseCluster(name string) (port uint16, host string, ok bool) {
	parts := strings.Split(name, "|")
	if len(parts) != 4 {
		return 0, "", false
	}
	number, err := strconv.ParseUint(parts[1], 10, 16)
	return uint16(number), parts[3], err == nil
}
