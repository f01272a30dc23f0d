package e2e

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"mesh.internal/onboarding/lab"
)

func TestApplicationBesideEnvoyGetsTheCertificateIfTheOwnerAllows(t *testing.T) {
	m := newMesh(t)
	m.AddExplicitGroup("web")
	m.StandIn = m.ControlPort
	plane, group := m.StartPlane(lab.PlaneOptions{}), fmt.Sprintf(`sidecar: {applicationGroup: "%d"`, os.Getegid())
	host := m.StartHost(lab.HostOptions{Token: plane.Token("web"), Unpacked: true, AgentConfig: group + "}"})
	before := host.AwaitServing()
	chain, key := filepath.Join(host.StateDir, "app/cert-chain.pem"), filepath.Join(host.StateDir, "app/key.pem")
	expectNoKey := func(when string) {
		if _, err := os.Stat(key); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s, looking for the key gives %v", when, err)
		}
	}
	awaitCertificate := func(other []byte) (raw []byte) {
		m.Eventually("the application's certificate", func() error {
			pair, err := tls.LoadX509KeyPair(chain, key)
			if err != nil {
				return err
			}
			raw = pair.Leaf.Raw
			if pair.Leaf.URIs[0].String() != m.Identity("web") || bytes.Equal(raw, other) {
				return errors.New("it is the old one, or of another identity")
			}
			return nil
		})
		return raw
	}
	expectNoKey("by default")

	config, err := os.ReadFile(filepath.Join(host.Dir, "agent.yaml"))
	m.Check(err)
	host.WriteFile("agent.yaml", strings.Replace(string(config), `"sidecar":{`, `"sidecar":{"shareCertificate":true,`, 1))
	host.Signal(syscall.SIGHUP)
	first := awaitCertificate(nil)
	if info, err := os.Stat(key); err != nil || info.Mode().Perm() != 0o640 || host.AwaitServing().Sidecar.PID != before.Sidecar.PID {
		t.Errorf("the key is %v (%v), or the sidecar was replaced", info, err)
	}
	host.Run("restart")
	awaitCertificate(first)

	plane.Run("evict", before.Host)
	host.Await("to be out", func(s lab.Status) bool { return s.Phase == "out" })
	expectNoKey("after an eviction")
}
