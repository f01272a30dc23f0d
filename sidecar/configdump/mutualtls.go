package configdump

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	pollInterval = 2 * time.Second
	// patience is how many polls may fail before that is news. A sidecar that has died is reported elsewhere.
	patience = 5
)

// MutualTLS says on which ports Envoy's inbound listener takes nothing else.
type MutualTLS struct {
	// byPort holds each port that has filter chains of its own, and under 0 all others.
	byPort map[uint16]bool
}

// Demanded returns those of the ports on which the mesh demands mutual TLS.
func (m MutualTLS) Demanded(ports []uint16) []uint16 {
	return slices.DeleteFunc(slices.Clone(ports), func(port uint16) bool {
		if demanded, own := m.byPort[port]; own {
			return !demanded
		}
		return !m.byPort[0]
	})
}

type listenerState struct {
	Listener struct {
		Chains []tlsChain `json:"filter_chains"`
	} `json:"listener"`
}

type tlsChain struct {
	Match struct {
		Port uint16 `json:"destination_port"`
	} `json:"filter_chain_match"`
	Socket struct {
		Config struct {
			Mutual bool `json:"require_client_certificate"`
		} `json:"typed_config"`
	} `json:"transport_socket"`
}

func (s listenerState) mutualTLS() MutualTLS {
	m := MutualTLS{byPort: map[uint16]bool{}}
	for _, chain := range s.Listener.Chains {
		soFar, seen := m.byPort[chain.Match.Port]
		m.byPort[chain.Match.Port] = chain.Socket.Config.Mutual && (soFar || !seen)
	}
	return m
}

// mutualTLS also reports whether a newer listener is about to take over, which will not change the version.
func (a Admin) mutualTLS(ctx context.Context) (m MutualTLS, warming bool, err error) {
	type listener struct {
		Active  *listenerState `json:"active_state"`
		Warming *struct{}      `json:"warming_state"`
	}
	err = eachResource(ctx, a, "resource=dynamic_listeners&name_regex=virtualInbound", func(l listener) {
		if l.Active != nil {
			m, warming = l.Active.mutualTLS(), l.Warming != nil
		}
	})
	if err == nil && m.byPort == nil {
		err = errors.New("there is no listener named virtualInbound in Envoy")
	}
	return m, warming, err
}

// WatchMutualTLS reports what the mesh demands, at once and after each push, until ctx ends. An error leaves the last report standing.
func (a Admin) WatchMutualTLS(ctx context.Context, report func(MutualTLS, error)) {
	watchListeners(ctx, a, a.mutualTLS, report)
}

// watchListeners reports what look finds, whenever Envoy has new listeners.
func watchListeners[T any](ctx context.Context, a Admin, look func(context.Context) (found T, warming bool, err error), report func(T, error)) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for read, failures := "", 0; ctx.Err() == nil; {
		version, err := a.version(ctx)
		if err == nil && (version != read || read == "") {
			var found T
			var warming bool
			if found, warming, err = look(ctx); err == nil {
				report(found, nil)
				read, failures = version, 0
			}
			if warming {
				read = ""
			}
		}
		if err != nil {
			read, failures = "", failures+1
			if failures == patience {
				report(*new(T), err)
			}
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}
