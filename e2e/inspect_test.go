package e2e

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/plane/crd/onboarding"
)

// appendToLog writes to the file in which the lab keeps the output of a host's agent and sidecar.
func appendToLog(m *lab.Mesh, host *lab.Host, text string) {
	log, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/2", host.PID()), os.O_WRONLY|os.O_APPEND, 0)
	m.Check(err)
	_, err = log.WriteString(text)
	m.Check(errors.Join(err, log.Close()))
}

func awaitLogged(m *lab.Mesh, p *process.Process, part string) {
	m.Eventually(p.Spec.Name+" to print "+part, func() error {
		if !strings.Contains(p.Log(), part) {
			return fmt.Errorf("it has printed %.2000q", p.Tail(10))
		}
		return nil
	})
}

func readBundle(m *lab.Mesh, path string) (all string) {
	file, err := os.Open(path)
	m.Check(err)
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	m.Check(err)
	for archive := tar.NewReader(unpacked); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return all
		}
		m.Check(err)
		content, err := io.ReadAll(archive)
		m.Check(err)
		all += header.Name + "\n" + string(content)
	}
}

const plantedKey, plantedHeader = "key-that-must-not-leave", "header-that-must-not-leave"

// joinWithSecrets returns a host with Envoy whose proxy config and routes hold secrets.
func joinWithSecrets(m *lab.Mesh, plane *lab.Plane) lab.HTTPHost {
	m.AddHTTPGroup("web")
	m.Apply(fmt.Sprintf(`
{apiVersion: networking.istio.io/v1beta1, kind: ProxyConfig, metadata: {name: tracer}, spec: {environmentVariables: {TRACER_API_KEY: %s}}}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: web}
spec: {hosts: [web], http: [{route: [{destination: {host: web}}], headers: {request: {set: {x-api-key: %s}}}}]}`, plantedKey, plantedHeader))
	return plane.JoinHTTP("web", "")
}

func TestLookInsideAHostByWayOfEitherReplica(t *testing.T) {
	m := newMesh(t)
	plane := m.StartPlane(lab.PlaneOptions{Replicas: 2})
	host, user := joinWithSecrets(m, plane), plane.AddUser("operator", "operator")
	name := host.AwaitServing().Host

	for _, replica := range plane.Replicas {
		awaitOutput(m, user.Try, "logs "+name+" --plane-address "+replica.Address, "linked to the plane")
	}
	awaitAudit(m, plane, "audit=agent-logs", "by=operator", "host="+name)
	if out := user.Run("logs", name, "--tail=2"); strings.Count(out, "time=") != 2 || strings.Contains(out, "Envoy proxy is") {
		t.Errorf("the agent's last two lines are\n%s", out)
	}
	following := user.Start("logs", name, "--sidecar", "--follow")
	awaitLogged(m, following, "Envoy proxy is ready")
	appendToLog(m, host.Host, "a later line \x1b]0;title\a\u202e with Bearer abcdefghijkl\n")
	awaitLogged(m, following, "a later line  ]0;title   with Bearer [redacted]\n")

	dump, bundle := awaitOutput(m, user.Try, "proxy-config "+name, "x-api-key"), filepath.Join(t.TempDir(), "bundle.tar.gz")
	if !json.Valid([]byte(dump)) {
		t.Error("the config dump is not JSON")
	}
	expectParts(t, user.Run("doctor", name, "--bundle", bundle), "ok   certificate     valid until", "The host is serving.")
	expectParts(t, readBundle(m, bundle), "doctor.json", "envoy-config.json", "ListenersConfigDump")
	meshToken, err := os.ReadFile(filepath.Join(host.StateDir, "sidecar/var/run/secrets/tokens/istio-token"))
	m.Check(err)
	appendToLog(m, host.Host, string(meshToken)+"\n")
	for what, text := range map[string]string{"config dump": dump, "sidecar's log": user.Run("logs", name, "--sidecar"), "bundle": readBundle(m, bundle)} {
		expectParts(t, text, "TRACER_API_KEY")
		for _, secret := range []string{plantedKey, plantedHeader, string(meshToken), "PRIVATE KEY"} {
			if strings.Contains(text, secret) {
				t.Errorf("the %s has %.30q", what, secret)
			}
		}
	}

	expectParts(t, user.Run("proxy-config", name, "clusters"), `"cluster_statuses"`)
	expectParts(t, user.Run("proxy-config", name, "stats"), "server.live: 1")
	expectParts(t, user.Run("proxy-config", name, "log", "--level=rbac:debug"), "rbac: debug")
	expectFailure(t, user.Try, "proxy-config "+name+" log --level=nonsense:debug", "unknown logger")
	// The old sidecar may still hold the usual admin port.
	user.Run("restart", name)
	expectParts(t, user.Run("proxy-config", name, "log"), "rbac: warning")
}

func TestInspectionThatCannotBeMadeSaysWhy(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	plane := m.StartPlane(lab.PlaneOptions{})
	user := plane.AddUser("operator", "operator")
	host, private := plane.Join("web"), m.StartHost(lab.HostOptions{Token: plane.Token("web"), Unpacked: true, AgentConfig: "inspection: {enabled: false}"})
	older := plane.JoinFakes("web", 1, 1)[0]
	name := host.AwaitServing().Host
	awaitOutput(m, user.Try, "describe "+older.Address, "Serving")

	expectFailure(t, user.Try, "logs "+private.AwaitServing().Host, "has turned inspection off")
	expectFailure(t, user.Try, "doctor "+older.Address, "too old", "upgrade it")
	expectFailure(t, user.Try, "restart "+user.Run("hosts", "--agent-version=fake", "-o", "name"), "too old")
	expectFailure(t, user.Try, "proxy-config "+name, "proxyless, so it has no Envoy")
	expectFailure(t, user.Try, fmt.Sprintf("logs %s --plane-address 127.0.0.1:%d", name, m.Port()), "cannot reach the plane", "--plane-address")
	expectFailure(t, user.Try, "logs "+name+"x", "did you mean "+m.Namespace+"/"+name)

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(plane.TrustBundle()))
	conn, err := grpc.NewClient(plane.Endpoint, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots})))
	m.Check(err)
	defer conn.Close()
	inspect := func(host, secret string) error {
		answer, err := onboardingv1.NewOperatorServiceClient(conn).Inspect(t.Context(), &onboardingv1.InspectRequest{Namespace: m.Namespace, Name: host, Secret: []byte(secret)})
		if err == nil {
			_, err = answer.Recv()
		}
		return err
	}
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte("right")))
	for _, host := range []string{name, private.Status().Host} {
		m.Check(clientOf(m, user).Create(t.Context(), &onboarding.HostRequest{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: host}, Spec: onboarding.HostRequestSpec{
			Requester: user.Name, Hosts: []string{host}, Inspection: &onboarding.Inspection{Operation: onboarding.OperationDoctor, SecretHash: hash},
		}}))
	}
	if byHash, first, second := inspect(name, hash), inspect(name, "right"), inspect(name, "right"); status.Code(byHash) != codes.PermissionDenied || first != nil || second == nil {
		t.Errorf("the request's hash gave %v, its secret %v, and its secret again %v", byHash, first, second)
	}
	expectParts(t, fmt.Sprint(inspect(private.Status().Host, "right")), "has turned inspection off")

	var following *process.Process
	for range onboardingv1.MaxInspections {
		following = user.Start("logs", name, "-f")
		awaitLogged(m, following, "linked to the plane")
	}
	expectFailure(t, user.Try, "logs "+name, "already has 4 inspections")
	host.Kill()
	awaitLogged(m, following, "link has ended")
	awaitOutput(m, user.Try, "hosts "+name, "disconnected")
	expectFailure(t, user.Try, "logs "+name, "is offline")
	expectFailure(t, user.Try, "restart "+name, "is offline")
}

func TestStalledLogReadersDelayNoHealthReport(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	// A link that is held up for 3 s ends.
	plane := m.StartPlane(lab.PlaneOptions{Flags: []string{"--lost-after=6s"}})
	host := plane.Join("web")
	before := host.AwaitServing()
	// Far more than the pipe, gRPC and the kernel can hold.
	appendToLog(m, host, strings.Repeat(strings.Repeat("x", 99)+"\n", 80_000))

	var pipes []io.Reader
	for range onboardingv1.MaxInspections {
		cmd := exec.CommandContext(t.Context(), m.PlaneCommand, "logs", m.Namespace+"/"+before.Host, "--sidecar", "-f", "--kubeconfig", m.Kubeconfig, "--plane-namespace", plane.Namespace)
		pipe, err := cmd.StdoutPipe()
		m.Check(errors.Join(err, cmd.Start()))
		t.Cleanup(func() { _ = cmd.Wait() })
		_, err = pipe.Read(make([]byte, 1))
		m.Check(err)
		pipes = append(pipes, pipe)
	}
	time.Sleep(7 * time.Second)

	began := time.Now()
	cordoning := make(chan error, 1)
	go func() { _, err := host.Try("cordon"); cordoning <- err }()
	awaitWithdrawn(m, before.Host)
	t.Logf("the withdrawal took %s", time.Since(began))
	m.Check(<-cordoning)
	if after := host.Status(); after.Link.Failures != before.Link.Failures {
		t.Errorf("the link has ended: %+v", after.Link)
	}
	// The readers were only stalled, and get the rest.
	_, err := io.CopyN(io.Discard, pipes[0], 7_900_000)
	m.Check(err)
}
