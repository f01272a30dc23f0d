// Package report holds what the lab's test programs say, as JSON, to the tests
// that run them.
package report

import "time"

// Call is one call from the echo client to an echo server.
type Call struct {
	// Server is the name of the server that answered.
	Server string `json:"server"`
	// Each SPIFFE id is read by the other side from its TLS handshake.
	ServerID string `json:"serverID"`
	ClientID string `json:"clientID"`
}

// ProxyPath is where the Envoy stand-in's admin port serves a Proxy.
const ProxyPath = "/lab/report"

// Proxy is what the Envoy stand-in has been given.
type Proxy struct {
	Node string `json:"node"`
	// Identity, Serial and Expires are those of the workload's certificate.
	Identity string    `json:"identity"`
	Serial   string    `json:"serial"`
	Expires  time.Time `json:"expires"`
	// Roots are the mesh roots as PEM.
	Roots     string   `json:"roots"`
	Listeners []string `json:"listeners"`
	Clusters  []string `json:"clusters"`
	// InboundPorts have a listener, or a filter chain of the capturing one.
	InboundPorts []uint32 `json:"inboundPorts"`
	Draining     bool     `json:"draining"`
}

// Captured is the one line with which the Envoy stand-in answers a connection
// to a capturing listener.
type Captured struct {
	// Listener is virtualInbound or virtualOutbound.
	Listener string `json:"listener"`
	// Destination is the address that the client dialled.
	Destination string `json:"destination"`
}
