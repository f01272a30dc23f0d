package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"mesh.internal/onboarding/lab/report"
)

// nameTrailer is where the gRPC server says its name.
const nameTrailer = "app-name"

type server struct {
	health.UnimplementedHealthServer
	name string

	mu sync.Mutex
	// seen counts the requests for each key.
	seen map[string]int
}

func serve(name, web, rpc, raw string) error {
	s := &server{name: name, seen: map[string]int{}}
	rpcServer := grpc.NewServer()
	health.RegisterHealthServer(rpcServer, s)
	failed := make(chan error)
	for _, protocol := range []struct {
		addresses string
		serve     func(net.Listener) error
	}{
		{raw, s.greet}, {rpc, rpcServer.Serve},
		// Probes ask over HTTP, so that comes last.
		{web, func(l net.Listener) error { return http.Serve(l, s.routes()) }},
	} {
		for address := range strings.FieldsFuncSeq(protocol.addresses, func(r rune) bool { return r == ',' }) {
			listener, err := net.Listen("tcp", address)
			if err != nil {
				return err
			}
			go func() { failed <- protocol.serve(listener) }()
		}
	}
	return <-failed
}

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	text := func(pattern string, answer func(*http.Request) (status int, body string)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			status, body := answer(r)
			w.WriteHeader(status)
			fmt.Fprintln(w, body)
		})
	}
	unavailableIf := func(fail bool) (int, string) {
		if fail {
			return http.StatusServiceUnavailable, s.name + " fails"
		}
		return http.StatusOK, s.name
	}
	text("/", func(*http.Request) (int, string) { return http.StatusOK, s.name })
	text("/header/{name}", func(r *http.Request) (int, string) { return http.StatusOK, r.Header.Get(r.PathValue("name")) })
	text("/addresses", func(r *http.Request) (int, string) {
		caller, _, _ := net.SplitHostPort(r.RemoteAddr)
		_, port, _ := net.SplitHostPort(fmt.Sprint(r.Context().Value(http.LocalAddrContextKey)))
		return http.StatusOK, "from " + caller + " to port " + port
	})
	text("/slow", func(*http.Request) (int, string) {
		time.Sleep(time.Second)
		return http.StatusOK, s.name
	})
	text("/fail-on/{name}", func(r *http.Request) (int, string) { return unavailableIf(r.PathValue("name") == s.name) })
	text("/fail-twice/{key}", func(r *http.Request) (int, string) { return unavailableIf(s.count(r.PathValue("key"), 1) <= 2) })
	text("/count/{key}", func(r *http.Request) (int, string) { return http.StatusOK, fmt.Sprint(s.count(r.PathValue("key"), 0)) })
	text("/remember/{key}", func(r *http.Request) (int, string) {
		s.count(r.PathValue("key"), 1)
		return http.StatusOK, s.name
	})
	mux.HandleFunc(report.CallPath, func(w http.ResponseWriter, r *http.Request) { _ = json.NewEncoder(w).Encode(report.CallOf(s.name, r)) })
	mux.HandleFunc("/upgrade", s.upgrade)
	return mux
}

func (s *server) count(key string, more int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen[key] += more
	return s.seen[key]
}

// upgrade switches protocols as for a WebSocket, and then echoes.
func (s *server) upgrade(w http.ResponseWriter, _ *http.Request) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	s.echo(conn)
}

func (s *server) greet(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go s.echo(conn)
	}
}

// echo says the server's name, and then repeats what it hears.
func (s *server) echo(conn net.Conn) {
	defer conn.Close()
	fmt.Fprintln(conn, s.name)
	_, _ = io.Copy(conn, conn)
}

// Check borrows gRPC's health service, to need no protocol of its own.
func (s *server) Check(ctx context.Context, _ *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, grpc.SetTrailer(ctx, metadata.Pairs(nameTrailer, s.name))
}
