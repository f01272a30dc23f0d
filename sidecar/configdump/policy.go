package configdump

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

type filter struct {
	Name   string          `json:"name"`
	Config json.RawMessage `json:"typed_config"`
}

type policyListener struct {
	Name      string  `json:"name"`
	Address   address `json:"address"`
	Direction string  `json:"traffic_direction"`
	Chains    []struct {
		tlsChain
		Filters []filter `json:"filters"`
	} `json:"filter_chains"`
}

// policy is what decides who may call a host. It leaves out which ports there
// are, since those come and go with Services and with the entry's health.
type policy struct {
	filters map[[sha256.Size]byte]bool
	// transports holds what each port takes, and under 0 what all others do.
	transports map[uint16]transports
}

type transports struct{ mutual, other bool }

func (p policy) add(l policyListener) {
	for _, chain := range l.Chains {
		port := chain.Match.Port
		if l.Name != "virtualInbound" {
			port = cmp.Or(port, l.Address.Socket.Port)
		}
		soFar := p.transports[port]
		p.transports[port] = transports{mutual: soFar.mutual || chain.Socket.Config.Mutual, other: soFar.other || !chain.Socket.Config.Mutual}
		for _, f := range chain.Filters {
			var inner struct {
				Filters []filter `json:"http_filters"`
			}
			_ = json.Unmarshal(f.Config, &inner)
			for _, each := range append(inner.Filters, f) {
				if authorizes(each.Name) {
					p.filters[sha256.Sum256(each.Config)] = true
				}
			}
		}
	}
}

func authorizes(filter string) bool {
	return slices.Contains([]string{
		"envoy.filters.network.rbac", "envoy.filters.network.ext_authz", "envoy.filters.http.rbac", "envoy.filters.http.ext_authz", "envoy.filters.http.jwt_authn",
	}, filter)
}

func (p policy) digest() string {
	usual := p.transports[0]
	maps.DeleteFunc(p.transports, func(port uint16, t transports) bool { return port != 0 && t == usual })
	// Maps are printed in the order of their keys.
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Append(nil, p.filters, p.transports)))
}

// Policy returns a digest of Envoy's authorization and mutual TLS, and whether a newer listener is about to take over.
func (a Admin) Policy(ctx context.Context) (digest string, warming bool, err error) {
	type listener struct {
		Active struct {
			Listener policyListener `json:"listener"`
		} `json:"active_state"`
		Warming *struct{} `json:"warming_state"`
	}
	p := policy{filters: map[[sha256.Size]byte]bool{}, transports: map[uint16]transports{}}
	err = eachResource(ctx, a, "resource=dynamic_listeners", func(l listener) {
		warming = warming || l.Warming != nil
		if l.Active.Listener.Direction == "INBOUND" {
			p.add(l.Active.Listener)
		}
	})
	return p.digest(), warming, err
}

// WatchPolicy reports that digest, at once and after each push, until ctx ends.
func (a Admin) WatchPolicy(ctx context.Context, report func(digest string)) {
	watchListeners(ctx, a, a.Policy, func(digest string, err error) {
		if err == nil {
			report(digest)
		}
	})
}
