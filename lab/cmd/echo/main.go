// Command echo is the lab's application: a proxyless gRPC server and client
// that tell each other's SPIFFE ids. Both read GRPC_XDS_BOOTSTRAP.
//
//	echo serve --listen IP:PORT --control IP:PORT [--name NAME] [--ready=false]
//	echo call --target xds:///NAME.NAMESPACE.svc.cluster.local:PORT [--control IP:PORT]
//
// The server's control port is plain HTTP: GET /ready is its readiness probe,
// and PUT and DELETE switch it. The client makes one call and prints it, or
// with --control makes one for each POST /call.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

// The response headers in which the server answers.
const (
	serverHeader   = "echo-server"
	clientIDHeader = "echo-client-id"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	flags := flag.NewFlagSet("echo", flag.ExitOnError)
	control := flags.String("control", "", "the address of the plain HTTP port")
	switch {
	case len(args) > 0 && args[0] == "serve":
		listen := flags.String("listen", "", "the address of the gRPC port")
		name := flags.String("name", "echo", "what the server calls itself")
		ready := flags.Bool("ready", true, "whether the readiness probe may pass")
		_ = flags.Parse(args[1:]) // It exits on an error.
		return serve(ctx, *name, *listen, *control, *ready)
	case len(args) > 0 && args[0] == "call":
		target := flags.String("target", "", "the xds:/// name of a service")
		_ = flags.Parse(args[1:])
		return call(ctx, *target, *control)
	}
	return errors.New("usage: echo serve|call [FLAGS]")
}

// spiffeID is empty for a peer that showed no certificate.
func spiffeID(p *peer.Peer) string {
	if info, ok := p.AuthInfo.(credentials.TLSInfo); ok && info.SPIFFEID != nil {
		return info.SPIFFEID.String()
	}
	return ""
}
