package main

import (
	"fmt"
	"net"
	"os"
	"strconv"

	bootstrap "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"sigs.k8s.io/yaml"

	// The extensions that Istio's bootstrap names.
	_ "github.com/cncf/xds/go/udpa/type/v1"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/brotli/compressor/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/gzip/compressor/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/zstd/compressor/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/compressor/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/least_request/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/downstream_connections/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
)

func readBootstrap(path string) (*bootstrap.Bootstrap, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	boot := &bootstrap.Bootstrap{}
	// Istio's JSON may have trailing commas, which Envoy and YAML allow.
	if text, err = yaml.YAMLToJSON(text); err == nil {
		err = protojson.Unmarshal(text, boot)
	}
	if err == nil {
		err = boot.ValidateAll()
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid bootstrap: %w", path, err)
	}
	if api := boot.GetDynamicResources().GetAdsConfig().GetApiType(); api != core.ApiConfigSource_DELTA_GRPC {
		return nil, fmt.Errorf("%s asks for xDS over %s, and the stand-in speaks only DELTA_GRPC", path, api)
	}
	return boot, nil
}

// dialCluster connects to the Unix socket of one of the bootstrap's clusters.
func dialCluster(boot *bootstrap.Bootstrap, name string) (*grpc.ClientConn, error) {
	for _, cluster := range boot.GetStaticResources().GetClusters() {
		if cluster.GetName() != name {
			continue
		}
		for _, locality := range cluster.GetLoadAssignment().GetEndpoints() {
			for _, endpoint := range locality.GetLbEndpoints() {
				return grpc.NewClient("unix:"+endpoint.GetEndpoint().GetAddress().GetPipe().GetPath(),
					grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<30)))
			}
		}
	}
	return nil, fmt.Errorf("the bootstrap has no endpoint for cluster %s", name)
}

func hostPort(address *core.Address) string {
	socket := address.GetSocketAddress()
	return net.JoinHostPort(socket.GetAddress(), strconv.Itoa(int(socket.GetPortValue())))
}
