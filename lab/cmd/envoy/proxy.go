package main

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"sync"

	cluster "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listener "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"mesh.internal/onboarding/lab/report"
)

// proxy is what the stand-in has been given so far.
type proxy struct {
	node *core.Node

	mu          sync.Mutex
	clusters    subscription[*cluster.Cluster]
	listeners   subscription[*listener.Listener]
	certificate *x509.Certificate
	roots       []byte
	bound       map[string]net.Listener
	draining    bool
}

func newProxy(node *core.Node) *proxy {
	return &proxy{node: node, bound: map[string]net.Listener{}}
}

// adminHandler serves the part of Envoy's admin API that pilot-agent uses, and the lab's report.
func (p *proxy) adminHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /stats", func(w http.ResponseWriter, r *http.Request) {
		filter, err := regexp.Compile(r.URL.Query().Get("filter"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		for name, value := range p.stats() {
			if filter.MatchString(name) {
				fmt.Fprintf(w, "%s: %d\n", name, value)
			}
		}
	})
	mux.HandleFunc("POST /drain_listeners", func(http.ResponseWriter, *http.Request) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.draining = true
	})
	mux.HandleFunc("GET "+report.ProxyPath, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(p.report())
	})
	return mux
}

func (p *proxy) stats() map[string]int {
	const live, initializing = 0, 3
	p.mu.Lock()
	defer p.mu.Unlock()
	state, started := initializing, 0
	if p.clusters.updates > 0 && p.listeners.updates > 0 && p.certificate != nil && len(p.roots) > 0 {
		state, started = live, 1
	}
	return map[string]int{
		"server.state":                        state,
		"listener_manager.workers_started":    started,
		"cluster_manager.cds.update_success":  p.clusters.updates,
		"listener_manager.lds.update_success": p.listeners.updates,
	}
}

func (p *proxy) report() report.Proxy {
	p.mu.Lock()
	defer p.mu.Unlock()
	out := report.Proxy{
		Node: p.node.GetId(), Roots: string(p.roots), Draining: p.draining,
		Listeners: slices.Sorted(maps.Keys(p.listeners.byName)), Clusters: slices.Sorted(maps.Keys(p.clusters.byName)),
	}
	if c := p.certificate; c != nil {
		out.Identity, out.Serial, out.Expires = c.URIs[0].String(), c.SerialNumber.String(), c.NotAfter
	}
	for _, each := range p.listeners.byName {
		out.InboundPorts = append(out.InboundPorts, inboundPorts(each)...)
	}
	slices.Sort(out.InboundPorts)
	out.InboundPorts = slices.Compact(out.InboundPorts)
	return out
}

func inboundPorts(l *listener.Listener) []uint32 {
	if l.GetTrafficDirection() != core.TrafficDirection_INBOUND {
		return nil
	}
	own := l.GetAddress().GetSocketAddress().GetPortValue()
	if !captures(l) {
		return []uint32{own}
	}
	var ports []uint32
	for _, chain := range l.GetFilterChains() {
		// The chain for the listener's own port only breaks loops.
		if port := chain.GetFilterChainMatch().GetDestinationPort().GetValue(); port != 0 && port != own {
			ports = append(ports, port)
		}
	}
	return ports
}
