package lifecycle

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/capture"
)

func TestWorkloadGetsOnlyTheHostPortsThatAreFree(t *testing.T) {
	now := time.Unix(1000, 0)
	http, grpc := &onboardingv1.Forward{Name: "http", HostPort: 80, Port: 8080}, &onboardingv1.Forward{Name: "grpc", HostPort: 90, Port: 9090}
	moved := &onboardingv1.Forward{Name: "http", HostPort: 81, Port: 8080}
	byService := func(port uint32) *onboardingv1.Forward { return &onboardingv1.Forward{HostPort: port, Port: port} }
	wants := func(all ...*onboardingv1.Forward) []*onboardingv1.Forward { return all }
	holdsHTTP := func(until time.Time) []state.Forward {
		return []state.Forward{{Forward: capture.Forward{HostPort: 80, Port: 8080}, Until: until}}
	}
	for name, c := range map[string]struct {
		held                    []state.Forward
		facts                   ForwardFacts
		ports, problem, warning string
	}{
		"all are free":                    {facts: ForwardFacts{Wanted: wants(http, grpc)}, ports: "80 90 15202"},
		"a new one lacks one of its own":  {facts: ForwardFacts{Wanted: wants(http, grpc), Neighbours: []uint16{90}}, ports: "15202", problem: "hostPorts: {grpc: PORT}"},
		"a new one lacks them all":        {facts: ForwardFacts{Wanted: wants(http, grpc), Neighbours: []uint16{80, 90}}, ports: "15202", problem: "{http: PORT} in the workload's file, and do the same for grpc"},
		"the host listens there":          {facts: ForwardFacts{Wanted: wants(http), Host: []uint16{80}}, ports: "15202", problem: "a program outside the workload"},
		"a Service asks for SSH":          {facts: ForwardFacts{Wanted: wants(http, byService(22)), Host: []uint16{22}}, ports: "80 15202", warning: "port 22 of the host is in use"},
		"a Service asks for Envoy's":      {facts: ForwardFacts{Wanted: wants(http, byService(15000))}, ports: "80 15202", warning: "the agent and its sidecars"},
		"or for a neighbour's metrics":    {facts: ForwardFacts{Wanted: wants(http, byService(15203))}, ports: "80 15202", warning: "the agent and its sidecars"},
		"a serving one gains a taken one": {held: holdsHTTP(time.Time{}), facts: ForwardFacts{Wanted: wants(http, grpc), Neighbours: []uint16{90}}, ports: "80 15202", warning: "another workload"},
		"a neighbour wants what it holds": {held: holdsHTTP(time.Time{}), facts: ForwardFacts{Wanted: wants(http), Neighbours: []uint16{80}}, ports: "80 15202"},
		"the host listens there later":    {held: holdsHTTP(time.Time{}), facts: ForwardFacts{Wanted: wants(http), Host: []uint16{80}}, ports: "80 15202", warning: "gets none of its requests"},
		"two of its ports clash":          {facts: ForwardFacts{Wanted: wants(http, byService(80))}, ports: "80 15202", warning: "another port of this workload"},
		"SSH moves to what it holds":      {held: holdsHTTP(time.Time{}), facts: ForwardFacts{Wanted: wants(http, grpc), SSH: []uint16{80}}, ports: "90 15202", warning: "in use by SSH"},
		"a port that has gone closes":     {held: holdsHTTP(time.Time{}), facts: ForwardFacts{Wanted: wants(grpc)}, ports: "90 15202"},
		"one that has moved lingers":      {held: holdsHTTP(time.Time{}), facts: ForwardFacts{Wanted: wants(moved)}, ports: "81 15202 80"},
		"until callers have heard":        {held: holdsHTTP(now), facts: ForwardFacts{Wanted: wants(moved)}, ports: "81 15202"},
		"numbers that are no ports":       {facts: ForwardFacts{Wanted: wants(byService(0), byService(1<<16+22))}, ports: "15202"},
	} {
		c.facts.Now, c.facts.Linger, c.facts.Status = now, time.Second, capture.Forward{HostPort: 15202, Port: 15020}
		next := NextForwards(c.held, c.facts)
		var ports []string
		for _, forward := range next.Forwards {
			ports = append(ports, fmt.Sprint(forward.HostPort))
		}
		says := func(text, part string) bool { return strings.Contains(text, part) && (text == "") == (part == "") }
		if strings.Join(ports, " ") != c.ports || !says(next.Problem, c.problem) || !says(strings.Join(next.Warnings, "\n"), c.warning) {
			t.Errorf("%s: got %+v", name, next)
		}
	}
}

func TestWorkloadDoesNotGetAPortWhileItsProgramRestarts(t *testing.T) {
	for name, c := range map[string]struct {
		moving bool
		named  []uint16
		gets   bool
	}{
		"another program":        {},
		"its own application":    {moving: true, gets: true},
		"a port that root names": {named: []uint16{5432}, gets: true},
	} {
		facts := ForwardFacts{Wanted: []*onboardingv1.Forward{{Name: "db", HostPort: 5432, Port: 5432}}, Status: capture.Forward{HostPort: 15202}, Host: []uint16{5432}, Moving: c.moving, Named: c.named}
		var next Forwarding
		for range 3 {
			next = NextForwards(next.Forwards, facts)
			facts.Host, facts.Refused = nil, next.Refused
		}
		if gets := next.Problem == ""; gets != c.gets {
			t.Errorf("%s: got %+v", name, next)
		}
	}
}
