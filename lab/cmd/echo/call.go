package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	xdscredentials "google.golang.org/grpc/credentials/xds"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"mesh.internal/onboarding/lab/report"
)

func call(ctx context.Context, target, control string) error {
	security, err := xdscredentials.NewClientCredentials(xdscredentials.ClientOptions{FallbackCreds: insecure.NewCredentials()})
	if err != nil {
		return err
	}
	// Istio asks for retries, which would hide the failures that tests count.
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(security), grpc.WithDisableRetry())
	if err != nil {
		return err
	}
	defer conn.Close()
	if control == "" {
		return callOnce(ctx, conn, os.Stdout)
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("POST /call", func(w http.ResponseWriter, r *http.Request) {
		if err := callOnce(r.Context(), conn, w); err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
		}
	})
	failed := make(chan error, 1)
	go func() { failed <- http.ListenAndServe(control, mux) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

func callOnce(ctx context.Context, conn *grpc.ClientConn, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	var (
		server peer.Peer
		header metadata.MD
	)
	if _, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{}, grpc.Peer(&server), grpc.Header(&header)); err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(report.Call{
		Server:   strings.Join(header.Get(serverHeader), ""),
		ServerID: spiffeID(&server),
		ClientID: strings.Join(header.Get(clientIDHeader), ""),
	})
}
