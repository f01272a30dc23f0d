package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	networking "istio.io/client-go/pkg/apis/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/api/jointoken"
	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// awaitRefusal waits until status gives a reason, and checks that a person is told the cause and a fix.
func awaitRefusal(t *testing.T, host *lab.Host, reason, cause string) {
	t.Helper()
	got := host.Await("to be refused with "+reason, func(s lab.Status) bool { return s.Link.Reason == reason })
	screen, err := host.Try("status")
	if err == nil || !strings.Contains(screen, cause) || got.Fix == "" || !strings.Contains(screen, got.Fix) {
		t.Errorf("status must fail, and say %q and the fix %q. It gave %v and:\n%s", cause, got.Fix, err, screen)
	}
}

// tokenRecord returns what the cluster holds of a token.
func tokenRecord(m *lab.Mesh, token string) *onboarding.JoinToken {
	parsed, err := jointoken.Parse(token)
	m.Check(err)
	var record onboarding.JoinToken
	m.Check(m.Get(parsed.GetId(), &record))
	return &record
}

func TestEachBadTokenHasItsOwnMessage(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})

	expired := plane.Token("web", "--ttl", "1s")
	spent := plane.Token("web")
	m.StartHost(lab.HostOptions{Token: spent}).AwaitServing()
	revoked := plane.Token("web")
	plane.Run("token", "revoke", m.Namespace+"/"+tokenRecord(m, revoked).Name)
	deleted := plane.Token("web")
	m.Check(m.Client.Delete(t.Context(), tokenRecord(m, deleted)))
	m.Eventually("a token to expire", func() error {
		if left := time.Until(tokenRecord(m, expired).Spec.ExpiresAt.Time); left > 0 {
			return fmt.Errorf("it has %s left", left)
		}
		return nil
	})

	var host *lab.Host
	for _, bad := range []struct{ token, reason, cause string }{
		{expired, "TOKEN_EXPIRED", "expired"},
		{revoked, "TOKEN_REVOKED", "revoked"},
		{deleted, "TOKEN_UNKNOWN", "does not know"},
		{plane.Token("web", "--allow-range", "192.0.2.0/24"), "TOKEN_ADDRESS", "127.0.0.1"},
		{spent, "TOKEN_SPENT", "spent"},
	} {
		host = m.StartHost(lab.HostOptions{Token: bad.token})
		awaitRefusal(t, host, bad.reason, bad.cause)
		if strings.Contains(host.Log()+plane.Replicas[0].Log()+plane.Run("token", "list"), bad.token) {
			t.Errorf("the token of %s was printed", host.Name)
		}
	}
	if n := len(m.Registrations()); n != 1 {
		t.Errorf("there are %d registrations, want only the good token's", n)
	}

	// The fix that status gives needs no restart.
	host.WriteFile("token", plane.Token("web")+"\n")
	host.AwaitServing()
}

func TestHostWaitsForItsGroupAndKeepsItsToken(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("late", lab.Proxyless)
	token := m.StartPlane(lab.PlaneOptions{}).Token("late")
	m.Check(m.Client.Delete(t.Context(), &networking.WorkloadGroup{ObjectMeta: meta.ObjectMeta{Namespace: m.Namespace, Name: "late"}}))

	host := m.StartHost(lab.HostOptions{Token: token})
	awaitRefusal(t, host, "GROUP_MISSING", m.Namespace+"/late")
	m.AddGroup("late", lab.Proxyless)
	host.AwaitServing()
	if used := tokenRecord(m, token).Status.Used; used != 1 {
		t.Errorf("the token was used %d times", used)
	}
}

func TestUntrustedPlaneGetsNoToken(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})
	token := plane.Token("web")
	replica := plane.Replicas[0]

	// The same plane, on the same port, with a certificate from another CA.
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	m.Check(err)
	certFile, keyFile := filepath.Join(m.Processes.Dir, "other.crt"), filepath.Join(m.Processes.Dir, "other.key")
	m.Check(errors.Join(os.WriteFile(certFile, certificate, 0o600), os.WriteFile(keyFile, key, 0o600)))
	usual := replica.Spec.Command
	replica.Spec.Command = slices.Concat(usual, []string{"--tls-cert", certFile, "--tls-key", keyFile})
	m.Check(replica.Restart(t.Context()))

	host := m.StartHost(lab.HostOptions{Token: token})
	awaitRefusal(t, host, "UNTRUSTED_PLANE", "certificate")
	if used := tokenRecord(m, token).Status.Used; used != 0 {
		t.Errorf("the token was used %d times", used)
	}

	replica.Spec.Command = usual
	m.Check(replica.Restart(t.Context()))
	host.AwaitServing()
}

func TestEachUseOfATokenEnrollsADistinctHost(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	token := m.StartPlane(lab.PlaneOptions{}).Token("web", "--uses", "2")
	first, second := m.StartHost(lab.HostOptions{Token: token}), m.StartHost(lab.HostOptions{Token: token})
	name := first.AwaitServing().Host
	if other := second.AwaitServing().Host; other == name {
		t.Errorf("both hosts are %s", name)
	}
	awaitRefusal(t, m.StartHost(lab.HostOptions{Token: token}), "TOKEN_SPENT", "spent")

	// An enrolled host needs its token no more, and keeps its name.
	m.Check(first.Stop(t.Context()))
	m.Check(first.Start(t.Context()))
	if again := first.AwaitServing().Host; again != name {
		t.Errorf("%s came back as %s", name, again)
	}
	if used := tokenRecord(m, token).Status.Used; used != 2 {
		t.Errorf("the token counts %d uses, want 2", used)
	}
}

func TestOneOfFiftyConcurrentJoinsWins(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{Replicas: 2})
	token := plane.Token("web")

	// Paused replicas hold the connections, so that the joins arrive together.
	for _, replica := range plane.Replicas {
		replica.Pause()
	}
	var hosts []*lab.Host
	for range 50 {
		hosts = append(hosts, m.StartHost(lab.HostOptions{Token: token}))
	}
	hosts[len(hosts)-1].Status()
	for _, replica := range plane.Replicas {
		replica.Resume()
	}

	winners := 0
	for _, host := range hosts {
		if host.Await("to win or lose", func(s lab.Status) bool { return s.Link.Connected || s.Link.Reason == "TOKEN_SPENT" }).Link.Connected {
			winners++
			host.Registration()
		} else {
			host.Kill()
		}
	}
	var enrollments onboarding.EnrollmentList
	m.Check(m.Client.List(t.Context(), &enrollments, client.InNamespace(plane.Namespace)))
	if used, registered := tokenRecord(m, token).Status.Used, len(m.Registrations()); winners != 1 || used != 1 || registered != 1 || len(enrollments.Items) != 1 {
		t.Errorf("%d winners, %d uses, %d registrations and %d enrollments; want one of each", winners, used, registered, len(enrollments.Items))
	}
}
