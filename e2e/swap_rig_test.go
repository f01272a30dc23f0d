package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/netns"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/report"
)

// withoutMigration goes before an agent that must do as on a kernel with no tcp_migrate_req.
func withoutMigration() []string {
	return []string{"unshare", "--mount", "sh", "-ec", `f=/proc/sys/net/ipv4/tcp_migrate_req; mount --bind $f $f; mount -o remount,bind,ro $f; exec "$@"`, "sh"}
}

// loneHost is the only host of group "lone", with an HTTP application and Redis, and a peer in the mesh. Mutual TLS is strict, and retries are off.
type loneHost struct {
	*lab.Host
	*site
	plane      *lab.Plane
	vm, peer   *machine
	mode       string
	drainLimit string
	// These are where the peer reaches the host, and the host the peer.
	web, redis, toPeer string
	edits              int
	loads              map[string]*lab.Load
	withdrawals        func() (atOnce, ever int)
}

// Envoy knows port 80 to be HTTP. On a port that it takes for TCP, it could not ask a kept connection to move before the drain limit.
const outsideAddress = "10.64.0.9:80"

func newLoneHost(t *testing.T, mode, drainLimit string, options lab.HostOptions) *loneHost {
	s := newSite(t, newMesh(t))
	l := &loneHost{site: s, mode: mode, drainLimit: drainLimit, vm: s.addMachine(), peer: s.addMachine(), loads: map[string]*lab.Load{}}
	s.Apply(`{apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: default}, spec: {mtls: {mode: STRICT}}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}}
---
{apiVersion: v1, kind: Service, metadata: {name: redis, annotations: {networking.istio.io/exportTo: "."}}, spec: {selector: {app: lone}, ports: [{name: tcp-redis, port: 6379}]}}
---` + lab.NoRetries("lone") + "\n---" + lab.NoRetries("peer"))
	var redis core.Service
	s.Check(s.Get("redis", &redis))
	l.web, l.redis, l.toPeer = s.addRoute("lone"), redis.Spec.ClusterIP+":6379", s.addRoute("peer")
	bind := "0.0.0.0"
	if mode == "NONE" {
		bind, l.toPeer = "127.0.0.1", "127.0.0.2:80"
		s.Apply(`{apiVersion: networking.istio.io/v1, kind: Sidecar, metadata: {name: lone}, spec: {workloadSelector: {labels: {app: lone}},
			ingress: [{port: {number: 8080, protocol: HTTP}, defaultEndpoint: "127.0.0.1:8080"}, {port: {number: 6379, protocol: TCP}, defaultEndpoint: "127.0.0.1:6379"}],
			egress: [{bind: 127.0.0.2, port: {number: 80, protocol: HTTP}, hosts: ["./*"]}]}}`)
		// Envoy binds port 80, and has no capability here.
		l.vm.Shell("echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start")
	}
	l.serveSlowly(l.vm.Namespace, bind+":8080")
	l.serveSlowly(l.peer.Namespace, "0.0.0.0:8080")
	l.serveSlowly(s.router, outsideAddress)
	_, err := s.Processes.Start(t.Context(), process.Spec{Name: "redis", Command: append(l.vm.Enter(), programs.Need(t, "redis-server"), "--bind", bind, "--protected-mode", "no", "--save", "")})
	s.Check(err)
	s.addBareGroup("peer", "REDIRECT", "", "")
	l.edit()
	applyRollout(s.Mesh, "sidecars", "version: "+oldVersion+", soak: 1s, groups: [lone]")
	sidecars := sidecarDir(t, s.Mesh, map[string]string{exitsVersion: `[ "$1" != proxy ]`})
	s.Check(os.Symlink(s.Sidecar, filepath.Join(sidecars, "standard.deb")))
	l.plane = s.StartPlane(lab.PlaneOptions{SidecarDir: sidecars, Listener: listenIn(s.router, "10.64.0.1:15443"), Flags: []string{"--propagation-delay=1s"}})
	peer := l.peer.start(lab.HostOptions{Name: "peer", Token: l.plane.Token("peer"), Unpacked: true})
	options.Name, options.Token, options.Unpacked = "lone", l.plane.Token("lone"), true
	l.Host = l.vm.start(options)
	peer.AwaitServing()
	l.AwaitServing()
	return l
}

// serveSlowly answers after the time that the path names, if it names one.
func (l *loneHost) serveSlowly(in *netns.Namespace, address string) {
	listener, server := listenIn(in, address), &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if wait, err := time.ParseDuration(strings.TrimPrefix(r.URL.Path, "/")); err == nil {
			// The caller learns from this that its request has arrived.
			_ = http.NewResponseController(w).Flush()
			time.Sleep(wait)
		}
		fmt.Fprint(w, "done")
	})}
	go func() { _ = server.Serve(listener) }()
	l.t.Cleanup(func() { server.Close() })
}

// edit gives the group a new label.
func (l *loneHost) edit() {
	l.edits++
	l.Apply(fmt.Sprintf(`{apiVersion: networking.istio.io/v1, kind: WorkloadGroup, metadata: {name: lone}, spec: {
		metadata: {labels: {app: lone, edit: "%d"}, annotations: {sidecar.istio.io/interceptionMode: %s, onboarding.mesh.internal/drain-limit: %s}},
		template: {serviceAccount: app}}}`, l.edits, l.mode, l.drainLimit))
}

// swap edits the group, and waits until another sidecar has passed its trial.
func (l *loneHost) swap() lab.Status {
	before := l.Status().Sidecar.PID
	l.edit()
	return l.awaitOtherThan(before)
}

func (l *loneHost) awaitOtherThan(pid int) lab.Status {
	return l.Await("to have another sidecar", func(s lab.Status) bool {
		return s.Serving && s.Sidecar.PID != pid && s.Sidecar.PID != 0 && !s.Sidecar.OnTrial && s.Sidecar.Starting == ""
	})
}

func clientFrom(m *machine, address string, keep bool) *http.Client {
	transport := &http.Transport{DisableKeepAlives: !keep, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return m.Dial(&net.Dialer{Timeout: report.CallTimeout}, 0, address)
	}}
	m.site.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// startLoads calls in each direction, on new and on kept connections. It uses POST, which Go does not send again by itself.
func (l *loneHost) startLoads(perSecond int) {
	for _, route := range []struct {
		from          *machine
		name, address string
	}{{l.peer, "lone", l.web}, {l.vm, "peer", l.toPeer}, {l.vm, "outside", outsideAddress}} {
		for kind, keep := range map[string]bool{"new": false, "kept": true} {
			client := clientFrom(route.from, route.address, keep)
			client.Timeout = report.CallTimeout
			call := func() error {
				_, err := process.Fetch(l.t.Context(), client, http.MethodPost, "http://"+route.name)
				return err
			}
			l.Eventually("a call to "+route.name, call)
			l.loads[fmt.Sprintf("to %s on %s connections", route.name, kind)] = l.Calling(func() (report.Call, error) { return report.Call{}, call() }).StartLoadOf(perSecond)
		}
	}
	l.withdrawals = watchWithdrawals(l.Mesh, "lone")
}

// expectNoLoss stops the loads.
func (l *loneHost) expectNoLoss() {
	l.t.Helper()
	for name, load := range l.loads {
		load.AwaitCalls(10)
		if tally := load.Stop(); tally.Clean() != nil {
			l.t.Errorf("%s: %v", name, tally.Clean())
		} else {
			l.t.Logf("none of %d calls %s failed", tally.Calls, name)
		}
	}
	if _, ever := l.withdrawals(); ever > 0 {
		l.t.Error("the host was withdrawn")
	}
}

// slowRequest returns once the request has reached the application. The function waits for its end.
func (l *loneHost) slowRequest(from *machine, address, name string, length time.Duration) (wait func() error) {
	request, err := http.NewRequestWithContext(l.t.Context(), http.MethodPost, fmt.Sprintf("http://%s/%s", name, length), nil)
	l.Check(err)
	var response *http.Response
	l.Eventually("a slow request to "+name, func() (err error) {
		if response, err = clientFrom(from, address, false).Do(request); err == nil && response.StatusCode != http.StatusOK { //nolint:bodyclose // The function that is returned closes it.
			return errors.Join(errors.New(response.Status), response.Body.Close())
		}
		return err
	})
	return func() error {
		body, err := io.ReadAll(response.Body)
		if err = errors.Join(err, response.Body.Close()); err == nil && string(body) != "done" {
			err = fmt.Errorf("the answer is %q", body)
		}
		return err
	}
}

// redisSession opens a transaction from the peer. The function adds to it, which works only within the same session.
func (l *loneHost) redisSession() (use func() error) {
	var conn net.Conn
	var answers *bufio.Reader
	ask := func(command, want string) error {
		_ = conn.SetDeadline(time.Now().Add(report.CallTimeout))
		fmt.Fprint(conn, command, "\r\n")
		if answer, err := answers.ReadString('\n'); strings.TrimSpace(answer) != want {
			return errors.Join(fmt.Errorf("the answer of Redis to %s is %q", command, answer), err)
		}
		return nil
	}
	l.Eventually("a Redis session", func() (err error) {
		if conn, err = l.peer.Dial(&net.Dialer{}, 0, l.redis); err != nil {
			return err
		}
		opened := conn
		l.t.Cleanup(func() { opened.Close() })
		answers = bufio.NewReader(conn)
		return ask("MULTI", "+OK")
	})
	return func() error { return ask("INCR count", "+QUEUED") }
}

// envoys returns the processes that listen on a port of the host.
func (l *loneHost) envoys(filter string) (pids []int) {
	for _, match := range regexp.MustCompile(`"envoy",pid=(\d+)`).FindAllStringSubmatch(l.vm.Shell("ss -Hltnp "+filter), -1) {
		pid, _ := strconv.Atoi(match[1])
		pids = append(pids, pid)
	}
	return slices.Compact(slices.Sorted(slices.Values(pids)))
}

// awaitOneSidecar waits until no other is left, and the host is as its owner had it.
func (l *loneHost) awaitOneSidecar() {
	l.t.Helper()
	l.Await("to have one sidecar", func(s lab.Status) bool {
		return s.Serving && len(s.Sidecar.Draining) == 0 && s.Sidecar.Starting == "" && !s.Sidecar.OnTrial
	})
	l.Eventually("one Envoy", func() error {
		if all, accepting := l.envoys(""), l.envoys("sport = 15006 or sport = 8080"); len(all) != 1 || !slices.Equal(all, accepting) {
			return fmt.Errorf("there are %v, of which %v take requests", all, accepting)
		}
		return nil
	})
	if left := l.vm.Shell("cat /proc/sys/net/ipv4/tcp_migrate_req; nft list tables | grep swap || true"); strings.TrimSpace(left) != "0" {
		l.t.Errorf("the swaps have left %q", left)
	}
}
