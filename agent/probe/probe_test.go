package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/account"
)

func TestVerdictsFollowTheSchedule(t *testing.T) {
	for name, c := range map[string]struct {
		spec       *onboardingv1.Probe
		wasPassing bool
		up         func(second float64) bool
		want       []string
	}{
		"three failures ten seconds apart withdraw, and one pass restores": {
			up: func(s float64) bool { return s < 5 || s > 45 }, want: []string{"0s true", "30s false", "50s true"},
		},
		"two failures do not": {
			up: func(s float64) bool { return s < 5 || s > 25 }, want: []string{"0s true"},
		},
		"a start is noticed before the period": {
			up: func(s float64) bool { return s >= 0.1 }, want: []string{"0s false", "100ms true"},
		},
		"several passes are a period apart, after the delay": {
			spec: &onboardingv1.Probe{InitialDelaySeconds: 7, PeriodSeconds: 2, SuccessThreshold: 3},
			up:   func(float64) bool { return true }, want: []string{"7s false", "11s true"},
		},
		"a restart keeps the failure threshold": {
			spec: &onboardingv1.Probe{InitialDelaySeconds: 7}, wasPassing: true,
			up: func(float64) bool { return false }, want: []string{"0s true", "20s false"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 95*time.Second)
				defer cancel()
				start := time.Now()
				var got []string
				repeat(ctx, scheduleOf(c.spec), c.wasPassing, func(context.Context) error {
					if c.up(time.Since(start).Seconds()) {
						return nil
					}
					return &commandError{error: errors.New("down"), output: time.Now().String()}
				}, func(v Verdict) { got = append(got, fmt.Sprint(time.Since(start), v.Passing)) })
				if !slices.Equal(got, c.want) {
					t.Errorf("got %q, want %q", got, c.want)
				}
			})
		})
	}
}

func TestProbeThatNeverPassesBecomesOverdue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		start := time.Now()
		var overdue []time.Duration
		repeat(ctx, scheduleOf(&onboardingv1.Probe{InitialDelaySeconds: 10, FailureThreshold: 5}), false, func(context.Context) error { return errors.New("down") }, func(v Verdict) {
			if v.Overdue {
				overdue = append(overdue, time.Since(start))
			}
		})
		if len(overdue) != 1 || overdue[0] < time.Minute || overdue[0] > 70*time.Second {
			t.Errorf("it was overdue at %v, want once, after the delay and five periods", overdue)
		}
	})
}

// expect runs a probe to its first verdict. An empty failure means a pass.
func expect(t *testing.T, spec *onboardingv1.Probe, options Options, failure string) Verdict {
	t.Helper()
	if spec.GetTimeoutSeconds() == 0 {
		spec.TimeoutSeconds = 60
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var got Verdict
	Run(ctx, spec, options, func(v Verdict) { got = v; cancel() })
	if got.Passing != (failure == "") || !strings.Contains(got.Message, failure) {
		t.Errorf("%v gave %+v, want failure %q", spec, got, failure)
	}
	return got
}

func portOf(listener net.Listener) uint32 {
	return uint32(netip.MustParseAddrPort(listener.Addr().String()).Port())
}

func TestHTTP(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/ready", func(w http.ResponseWriter, r *http.Request) {
		if r.Host != "app" || len(r.Header["X-A"]) != 2 || r.URL.Query().Get("q") != "1" {
			w.WriteHeader(http.StatusBadRequest)
		}
	})
	mux.Handle("/here", http.RedirectHandler("/gone", http.StatusFound))
	mux.Handle("/away", http.RedirectHandler("http://127.0.0.2:1/", http.StatusFound))
	mux.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	mux.HandleFunc("/slow", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	for _, server := range []*httptest.Server{httptest.NewServer(mux), httptest.NewTLSServer(mux)} {
		defer server.Close()
		for path, failure := range map[string]string{"ready?q=1": "", "/ready": "status 400", "/here": "status 404", "/away": "", "/loop": "redirects", "/slow": "timeout"} {
			spec := &onboardingv1.Probe{Method: &onboardingv1.Probe_Http{Http: &onboardingv1.Probe_HTTP{
				Port: portOf(server.Listener), Path: path, Https: server.TLS != nil,
				Headers: []*onboardingv1.Probe_Header{{Name: "host", Value: "app"}, {Name: "X-A", Value: "1"}, {Name: "X-A", Value: "2"}},
			}}}
			if failure == "timeout" {
				spec.TimeoutSeconds = 1
			}
			expect(t, spec, Options{}, failure)
		}
	}
}

func TestTCPAndGRPC(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server, statuses := grpc.NewServer(), health.NewServer()
	healthpb.RegisterHealthServer(server, statuses)
	statuses.SetServingStatus("busy", healthpb.HealthCheckResponse_NOT_SERVING)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	overTCP := func(host string) *onboardingv1.Probe {
		return &onboardingv1.Probe{Method: &onboardingv1.Probe_Tcp{Tcp: &onboardingv1.Probe_TCP{Host: host, Port: portOf(listener)}}}
	}
	overGRPC := func(service string) *onboardingv1.Probe {
		return &onboardingv1.Probe{Method: &onboardingv1.Probe_Grpc{Grpc: &onboardingv1.Probe_GRPC{Port: portOf(listener), Service: service}}}
	}
	own := netip.MustParseAddrPort(listener.Addr().String())
	here, elsewhere := Options{Target: own}, Options{Target: netip.AddrPortFrom(own.Addr().Next(), own.Port())}
	expect(t, overTCP(""), Options{}, "")
	expect(t, overTCP(""), elsewhere, "connection refused")
	expect(t, overTCP("127.0.0.2"), here, "connection refused")
	expect(t, overGRPC(""), here, "")
	expect(t, overGRPC("busy"), here, "NOT_SERVING")
	expect(t, overGRPC("other"), here, "does not know")
	expect(t, overGRPC(""), elsewhere, "no plaintext gRPC server")
}

func command(words ...string) *onboardingv1.Probe {
	return &onboardingv1.Probe{Method: &onboardingv1.Probe_Exec_{Exec: &onboardingv1.Probe_Exec{Command: words}}}
}

func execOptions(t *testing.T) Options {
	t.Helper()
	as, err := account.Lookup(account.Probe)
	if err != nil {
		t.Fatal(err)
	}
	return Options{AllowExec: true, Account: as}
}

func TestExec(t *testing.T) {
	t.Setenv("ONBOARDING_JOIN_TOKEN", "secret")
	options := execOptions(t)
	expect(t, command("sh", "-c", fmt.Sprintf(`test -z "$ONBOARDING_JOIN_TOKEN" && test "$(id -u)" = %d`, options.Account.UID)), options, "")
	expect(t, command("sh", "-c", "echo not yet >&2; exit 3"), options, `exit status 3: "not yet"`)
	expect(t, command("test -e /"), options, "not given to a shell")
	expect(t, command("true"), Options{Account: options.Account}, "probe.allowExec")
	if got := expect(t, command("sh", "-c", "yes x | head -c 5000000; false"), options, "exit status 1"); len(got.Message) > 1024 {
		t.Errorf("the message is %d bytes long", len(got.Message))
	}
	if os.Geteuid() == 0 {
		expect(t, command("true"), Options{AllowExec: true}, "as root")
	}
}

func TestTimeoutEndsTheWholeProcessGroup(t *testing.T) {
	spec := command("sh", "-c", "sleep 600 & echo $!; wait")
	spec.TimeoutSeconds = 3
	message := expect(t, spec, execOptions(t), "timeout").Message
	pid, err := strconv.Atoi(strings.Split(message+`"`, `"`)[1])
	if err != nil {
		t.Fatalf("no pid in %s", message)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		// A process that has ended has no command line, even before it is reaped.
		if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); len(line) == 0 {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("process %d outlived its probe", pid)
		}
	}
}
