// Command app is the lab's application for Envoy's modes. It knows nothing of
// the mesh, and is the same in a pod and on a host. curl is its HTTP client.
//
//	app serve --name NAME [--http ADDRESS,...] [--grpc ADDRESS] [--tcp ADDRESS]
//	app grpc|tcp|upgrade HOST:PORT    makes one call, and prints the server's name
//	app load HOST:PORT                makes HTTP calls until it is killed, and prints a line for each
//	app await HOST:PORT               makes HTTP calls until one succeeds, and prints the Unix time in milliseconds
//	app measure HOST:PORT N DURATION  calls on N connections, and prints the median in microseconds and the calls a second
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"mesh.internal/onboarding/lab/report"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) > 0 && args[0] == "serve" {
		flags := flag.NewFlagSet("serve", flag.ExitOnError)
		name := flags.String("name", "app", "what the server calls itself")
		web := flags.String("http", "", "addresses for HTTP, with commas")
		rpc := flags.String("grpc", "", "an address for gRPC")
		raw := flags.String("tcp", "", "an address at which the server speaks first")
		_ = flags.Parse(args[1:]) // It exits on an error.
		return serve(*name, *web, *rpc, *raw)
	}
	if len(args) == 2 && args[0] == "load" {
		return load(args[1])
	}
	if len(args) == 2 && args[0] == "await" {
		await(args[1])
		return nil
	}
	if len(args) == 4 && args[0] == "measure" {
		return measure(args[1], args[2], args[3])
	}
	calls := map[string]func(context.Context, string) (string, error){"grpc": callGRPC, "tcp": callTCP, "upgrade": callUpgrade}
	if len(args) != 2 || calls[args[0]] == nil {
		return errors.New("usage: app serve [FLAGS] | app grpc|tcp|upgrade|load|await HOST:PORT | app measure HOST:PORT N DURATION")
	}
	ctx, cancel := context.WithTimeout(context.Background(), report.CallTimeout)
	defer cancel()
	server, err := calls[args[0]](ctx, args[1])
	fmt.Println(server)
	return err
}
