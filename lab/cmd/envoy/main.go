// Command envoy stands in for Envoy under the real pilot-agent. It proxies
// nothing, but it earns the answers that it gives: it reports ready only once
// it has a valid bootstrap, and clusters, listeners and a certificate through
// pilot-agent's sockets.
package main

import (
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

func main() {
	log.SetPrefix("envoy stand-in: ")
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	flag := slices.Index(args, "-c")
	if flag < 0 || flag == len(args)-1 {
		return errors.New("usage: envoy -c BOOTSTRAP")
	}
	boot, err := readBootstrap(args[flag+1])
	if err != nil {
		return err
	}
	admin, err := net.Listen("tcp", hostPort(boot.GetAdmin().GetAddress()))
	if err != nil {
		return err
	}
	xds, err := dialCluster(boot, "xds-grpc")
	if err != nil {
		return err
	}
	sds, err := dialCluster(boot, "sds-grpc")
	if err != nil {
		return err
	}
	p := newProxy(boot.GetNode())
	tasks, ctx := errgroup.WithContext(context.Background())
	tasks.Go(func() error { return keep(ctx, "xDS", func() error { return p.followConfig(ctx, xds) }) })
	for _, secret := range []string{certificateSecret, rootsSecret} {
		tasks.Go(func() error { return keep(ctx, "SDS", func() error { return p.followSecret(ctx, sds, secret) }) })
	}
	context.AfterFunc(ctx, func() { admin.Close() })
	tasks.Go(func() error { return http.Serve(admin, p.adminHandler()) })
	return tasks.Wait()
}

// errInvalid marks what Envoy would reject. It ends the stand-in, so that no test can miss it.
var errInvalid = errors.New("invalid configuration")

// keep opens a stream again whenever it breaks.
func keep(ctx context.Context, name string, follow func() error) error {
	for last := ""; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
		err := follow()
		if errors.Is(err, errInvalid) {
			return err
		}
		if err.Error() != last {
			last = err.Error()
			log.Printf("%s stream ended: %s", name, last)
		}
	}
	return nil
}
