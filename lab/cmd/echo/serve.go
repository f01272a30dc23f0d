package main

import (
	"context"
	"log"
	"net"
	"net/http"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	xdscredentials "google.golang.org/grpc/credentials/xds"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/xds"
)

// responder borrows gRPC's health service, to need no protocol of its own.
type responder struct {
	health.UnimplementedHealthServer
	name string
}

func (r responder) Check(ctx context.Context, _ *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	caller, _ := peer.FromContext(ctx)
	err := grpc.SetHeader(ctx, metadata.Pairs(serverHeader, r.name, clientIDHeader, spiffeID(caller)))
	return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, err
}

func serve(ctx context.Context, name, address, control string, ready bool) error {
	// The fallback leaves it to the mesh's policy whether plaintext is refused.
	security, err := xdscredentials.NewServerCredentials(xdscredentials.ServerOptions{FallbackCreds: insecure.NewCredentials()})
	if err != nil {
		return err
	}
	var configured, willing atomic.Bool
	willing.Store(ready)
	server, err := xds.NewGRPCServer(grpc.Creds(security), xds.ServingModeCallback(func(_ net.Addr, change xds.ServingModeChangeArgs) {
		log.Printf("mode %s, error %v", change.Mode, change.Err)
		configured.Store(change.Mode == connectivity.ServingModeServing)
	}))
	if err != nil {
		return err
	}
	health.RegisterHealthServer(server, responder{name: name})
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.HandleFunc("PUT /ready", func(http.ResponseWriter, *http.Request) { willing.Store(true) })
	mux.HandleFunc("DELETE /ready", func(http.ResponseWriter, *http.Request) { willing.Store(false) })
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if !configured.Load() || !willing.Load() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("GET /configured", func(w http.ResponseWriter, _ *http.Request) {
		if !configured.Load() {
			http.Error(w, "no listener from istiod", http.StatusServiceUnavailable)
		}
	})
	failed := make(chan error, 2)
	go func() { failed <- http.ListenAndServe(control, mux) }()
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		server.GracefulStop()
		return nil
	}
}
