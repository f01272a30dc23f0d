package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listener "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"mesh.internal/onboarding/lab/programs"
)

func TestBootstrapIsValidated(t *testing.T) {
	const delta = `"dynamic_resources": {"ads_config": {"api_type": "DELTA_GRPC"}},`
	for text, want := range map[string]string{
		delta:                 "",
		delta + `"admim": {}`: `unknown field "admim"`,
		delta + `"admin": {"address": {"socket_address": {"address": "::1", "port_value": 70000}}}`: "65535",
		`"dynamic_resources": {"ads_config": {"api_type": "GRPC"}}`:                                 "only DELTA_GRPC",
	} {
		path := filepath.Join(t.TempDir(), "bootstrap.json")
		programs.Check(t, os.WriteFile(path, []byte("{"+text+"}"), 0o600))
		if _, err := readBootstrap(path); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestConfigurationAloneIsNotReadiness(t *testing.T) {
	p := newProxy(&core.Node{})
	for _, kind := range []string{clusterType, listenerType} {
		programs.Check(t, p.update(&discovery.DeltaDiscoveryResponse{TypeUrl: kind}, true))
	}
	if stats := p.stats(); stats["server.state"] == 0 || stats["listener_manager.workers_started"] != 0 {
		t.Errorf("with no certificate the stats say ready: %v", stats)
	}
}

func TestInvalidListenerIsRejected(t *testing.T) {
	packed, err := anypb.New(&listener.Listener{ListenerFilters: []*listener.ListenerFilter{{}}})
	programs.Check(t, err)
	response := &discovery.DeltaDiscoveryResponse{TypeUrl: listenerType, Resources: []*discovery.Resource{{Name: "nameless-filter", Resource: packed}}}
	if err := newProxy(&core.Node{}).update(response, true); err == nil || !strings.Contains(err.Error(), "nameless-filter") {
		t.Errorf("got %v, want an error that names the listener", err)
	}
}
