// Command loadgen is many fake agents in one process, with the sink at which their tunnels end.
package main

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/fakeagent"
)

// generator takes one order at a time.
type generator struct {
	maker              fakeagent.Maker
	hosts              []*host
	returning, opening *semaphore.Weighted

	connected, serving, tunnels atomic.Int64
}

func main() {
	fmt.Fprintln(os.Stderr, run())
	os.Exit(1)
}

func run() error {
	control := flag.String("control", "", "the address at which to take orders")
	token := flag.String("token", "", "the hosts' join token")
	port := flag.Uint("replica-port", 0, "the port of the replica that the hosts dial")
	sink := flag.String("sink", "", "the address that this replica takes for istiod's")
	istiod := flag.String("istiod", "", "where the sink passes the tunnels of real sidecars")
	share := flag.Int64("of", 1, "how many generators share this machine")
	flag.Parse()
	// Real hosts would not take their CPU from the plane.
	debug.SetGCPercent(200)
	maker, makerErr := fakeagent.NewMaker(*token)
	listener, listenErr := net.Listen("tcp", *sink)
	if err := errors.Join(makerErr, listenErr); err != nil {
		return err
	}
	go serveSink(listener, *istiod)
	c := &generator{maker: maker.Via(uint16(*port)), returning: semaphore.NewWeighted(maxReturning / *share), opening: semaphore.NewWeighted(maxOpening / *share)}
	return http.ListenAndServe(*control, c.handler())
}

func (c *generator) handler() http.Handler {
	mux := http.NewServeMux()
	for name, count := range map[string]*atomic.Int64{"connected": &c.connected, "serving": &c.serving, "tunnels": &c.tunnels} {
		mux.HandleFunc("GET /"+name, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, count.Load()) })
	}
	number := func(r *http.Request, name string) int {
		n, _ := strconv.Atoi(r.PathValue(name))
		return n
	}
	mux.HandleFunc("POST /join/{first}/{count}", func(_ http.ResponseWriter, r *http.Request) {
		for n := range number(r, "count") {
			c.hosts = append(c.hosts, c.join(number(r, "first")+n))
		}
	})
	mux.HandleFunc("POST /fail/{index}", func(_ http.ResponseWriter, r *http.Request) {
		c.hosts[number(r, "index")].SetHealth(&onboardingv1.Health{Reason: onboardingv1.HealthProbeFailed})
	})
	mux.HandleFunc("POST /recover/{index}", func(_ http.ResponseWriter, r *http.Request) { c.hosts[number(r, "index")].SetHealth(healthy()) })
	mux.HandleFunc("POST /pull/{bytes}", func(w http.ResponseWriter, r *http.Request) {
		conn, err := c.hosts[0].openTunnel(number(r, "bytes"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		conn.Close()
	})
	return mux
}
