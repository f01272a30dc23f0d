package e2e

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// swapCases has each mode with one of the two ways to close a listener safely.
func swapCases() map[string]func(*testing.T, string) *loneHost {
	return map[string]func(*testing.T, string) *loneHost{
		"transparent": func(t *testing.T, limit string) *loneHost {
			return newLoneHost(t, "REDIRECT", limit, lab.HostOptions{})
		},
		"explicit on an older kernel": func(t *testing.T, limit string) *loneHost {
			return newLoneHost(t, "NONE", limit, lab.HostOptions{Enter: withoutMigration()})
		},
	}
}

func TestSwapsOnALoneHostFailNoRequest(t *testing.T) {
	t.Parallel()
	for name, start := range swapCases() {
		t.Run(name, func(t *testing.T) {
			l := start(t, "3s")
			l.startLoads(20)
			for range 3 {
				l.swap()
			}
			l.Run("restart")

			t.Log("a sidecar that cannot start is given up, and halts the change")
			before := l.awaitOtherThan(0).Sidecar.PID
			applyRollout(l.Mesh, "sidecars", "version: "+exitsVersion+", groups: [lone]")
			awaitRollout(l.Mesh, "sidecars", onboarding.RolloutHalted, "the new sidecar failed 3 times")
			l.awaitOneSidecar()
			if now := l.Status().Sidecar.PID; now != before {
				t.Errorf("the sidecar was %d, and is %d", before, now)
			}
			l.expectNoLoss()
			l.expectUsualPorts()
		})
	}
}

// An Envoy that exits by itself closes its connections first. One that is killed leaves them open and unanswered for a moment.
func TestSidecarAtItsDrainLimitExitsByItselfOrIsKilled(t *testing.T) {
	l := newLoneHost(t, "REDIRECT", "3s", lab.HostOptions{})
	session := l.redisSession()
	l.swap()
	l.awaitOneSidecar()
	if session() == nil {
		t.Error("the session outlasted the drain limit")
	}
	if !strings.Contains(l.Log(), "Envoy exited normally") {
		t.Error("the old Envoy did not exit by itself")
	}

	t.Log("an Envoy that hangs during its drain is killed")
	l.drainLimit = "10m"
	old, session := l.envoys("")[0], l.redisSession()
	l.swap()
	l.Await("to count its connections", func(s lab.Status) bool { return len(s.Sidecar.Draining) == 1 && s.Sidecar.Draining[0].Connections > 0 })
	l.Check(session())
	l.Check(syscall.Kill(old, syscall.SIGSTOP))
	l.drainLimit = "1s"
	l.edit()
	l.awaitOneSidecar()
	l.Eventually("the Envoy that hangs to end", func() error {
		if slices.Contains(l.envoys(""), old) {
			return errors.New("it still listens")
		}
		return nil
	})
}

func (l *loneHost) expectUsualPorts() {
	l.t.Helper()
	for address, path := range map[string]string{
		fmt.Sprint("127.0.0.1:", l.AdminPort): "/server_info", fmt.Sprint("127.0.0.1:", l.StatusPort): "/stats/prometheus", l.vm.at(l.StatusPort): "/healthz/ready",
	} {
		l.Eventually(address+path, func() error { _, err := l.vm.get(address, "localhost"+path); return err })
	}
	conn, err := l.router.Dial(&net.Dialer{}, 0, l.vm.at(l.StatusPort))
	l.Check(err)
	defer conn.Close()
	fmt.Fprint(conn, "POST /quitquitquit HTTP/1.0\r\n\r\n")
	answer := make([]byte, len("HTTP/1.0 403"))
	if _, err := io.ReadFull(conn, answer); err != nil || !strings.HasSuffix(string(answer), "403") {
		l.t.Errorf("another machine's order to stop the sidecar got %q and %v", answer, err)
	}
}

func TestOpenConnectionsSurviveASwapAndItsUndo(t *testing.T) {
	t.Parallel()
	for name, start := range swapCases() {
		t.Run(name, func(t *testing.T) {
			l := start(t, "10m")
			applyRollout(l.Mesh, "sidecars", "version: "+oldVersion+", soak: 10m, groups: [lone]")
			first, session := l.Status().Sidecar.PID, l.redisSession()
			requests := []func() error{l.slowRequest(l.peer, l.web, "lone", 30*time.Second), l.slowRequest(l.vm, l.toPeer, "peer", 30*time.Second)}

			l.edit()
			second := l.Await("to drain", func(s lab.Status) bool {
				return s.Sidecar.OnTrial && len(s.Sidecar.Draining) == 1 && s.Sidecar.Draining[0].Connections >= 3
			}).Sidecar.PID
			if out := l.Run("status"); !strings.Contains(out, "draining") {
				t.Errorf("the status is\n%s", out)
			}
			l.Eventually("the rollout to show the drain", func() error {
				if out := l.plane.Run("rollout", "status", l.Namespace+"/sidecars"); !regexp.MustCompile(`1 \([1-9]\d* connections\)`).MatchString(out) {
					return errors.New(out)
				}
				return nil
			})
			l.Check(session())

			t.Log("the new sidecar crashes in its soak, and the host undoes the change")
			l.Check(syscall.Kill(second, syscall.SIGKILL))
			awaitRollout(l.Mesh, "sidecars", onboarding.RolloutHalted, "crashed during the soak")
			l.awaitOtherThan(first)
			for _, request := range requests {
				l.Check(request())
			}
			l.Check(session())

			t.Log("a change of authorization ends the drain")
			changed := time.Now()
			l.Apply(`{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: none}, spec: {action: DENY, rules: [{to: [{operation: {ports: ["6379"]}}]}]}}`)
			for session() == nil && time.Since(changed) < time.Minute {
				time.Sleep(500 * time.Millisecond)
			}
			if took := time.Since(changed); took > 45*time.Second {
				t.Errorf("the session outlasted the policy by %s", took)
			}
			l.awaitOneSidecar()
		})
	}
}

func TestSwapEndsWithOneSidecarWhateverStrikesIt(t *testing.T) {
	l := newLoneHost(t, "REDIRECT", "2s", lab.HostOptions{})
	l.startLoads(10)
	random := rand.New(rand.NewPCG(1, 0))
	strike := func(step string, reached func(lab.Status) bool, fault func()) {
		before := l.Status().Sidecar.PID
		l.edit()
		l.Await(step, func(s lab.Status) bool { return reached(s) || s.Sidecar.PID != before })
		time.Sleep(time.Duration(random.IntN(700)) * time.Millisecond)
		fault()
		l.awaitOtherThan(before)
		l.awaitOneSidecar()
	}
	steps := map[string]func(lab.Status) bool{
		"to start a sidecar": func(s lab.Status) bool { return s.Sidecar.Starting != "" },
		"to drain one":       func(s lab.Status) bool { return len(s.Sidecar.Draining) > 0 },
	}
	for step, reached := range steps {
		strike(step, reached, func() { l.Kill(); l.Check(l.Start(t.Context())) })
		strike(step, reached, func() { l.plane.Replicas[0].Kill(); l.Check(l.plane.Replicas[0].Start(t.Context())) })
	}
	l.expectNoLoss()
	for step, reached := range steps {
		strike(step, reached, func() {
			l.KillAll()
			// A reboot does this.
			l.vm.Shell("echo 0 >/proc/sys/net/ipv4/tcp_migrate_req")
			l.Check(l.Start(t.Context()))
		})
	}
}

func TestStopLetsARequestFinishAndAnEvictionEndsEverySidecar(t *testing.T) {
	l := newLoneHost(t, "REDIRECT", "10m", lab.HostOptions{})
	request := l.slowRequest(l.peer, l.web, "lone", 15*time.Second)
	l.swap()
	l.Signal(syscall.SIGTERM)
	l.Check(request())
	noEnvoy := func() error {
		if left := l.envoys(""); len(left) > 0 {
			return fmt.Errorf("there are %v", left)
		}
		return nil
	}
	l.Eventually("the agent to stop", func() error {
		if l.Running() {
			return errors.New("it runs")
		}
		return nil
	})
	if rules := l.vm.Firewall(); noEnvoy() != nil || strings.Contains(rules, "15001") {
		t.Errorf("after the stop %v, and the rules are\n%s", noEnvoy(), rules)
	}

	t.Log("with three sidecars a further swap waits")
	l.Check(l.Start(t.Context()))
	l.AwaitServing()
	var sessions []func() error
	for range 2 {
		sessions = append(sessions, l.redisSession())
		l.swap()
	}
	l.edit()
	awaitWarning(l.Host, "waits until one of the two draining sidecars has ended")
	for _, session := range sessions {
		l.Check(session())
	}
	l.plane.Run("evict", l.Status().Host)
	l.Eventually("no Envoy", noEnvoy)
}

func TestAddressChangeIsActedOnAtOnce(t *testing.T) {
	t.Parallel()
	for name, start := range swapCases() {
		t.Run(name, func(t *testing.T) {
			l := start(t, "10m")
			before := l.Status().Sidecar.PID
			l.redisSession()
			moved := time.Now()
			l.vm.Shell("ip address del 10.1.0.2/24 dev eth0; ip address add 10.1.0.3/24 dev eth0; ip route replace default via 10.1.0.1")
			l.Eventually("the entry to move", func() error {
				if address := l.Entry().Spec.GetAddress(); address != "10.1.0.3" {
					return errors.New("it is at " + address)
				}
				return nil
			})
			// A dead link is noticed by its silence only after three heartbeats.
			if took := time.Since(moved); took > 9*time.Second {
				t.Errorf("that took %s", took)
			}
			l.Eventually("a call", func() error { _, err := l.peer.get(l.web, "lone"); return err })
			t.Logf("the host answered %s after its address changed", time.Since(moved))
			l.awaitOtherThan(before)
			l.awaitOneSidecar()
		})
	}
}
