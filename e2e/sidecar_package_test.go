package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/programs"
)

// awaitVerdict waits until a host that does not serve gives a cause.
func awaitVerdict(host *lab.Host, cause string) {
	host.Await("to say "+cause, func(s lab.Status) bool { return !s.Serving && strings.Contains(s.Verdict+s.Fix, cause) })
}

// meteredListener ends each connection once it has carried limit bytes to its client.
type meteredListener struct {
	net.Listener
	limit int64
	cuts  atomic.Int32
}

type meteredConn struct {
	net.Conn
	listener *meteredListener
	sent     int64
}

func (l *meteredListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &meteredConn{Conn: conn, listener: l}, err
}

func (c *meteredConn) Write(data []byte) (int, error) {
	c.sent += int64(len(data))
	if c.sent > c.listener.limit {
		c.listener.cuts.Add(1)
		return 0, net.ErrClosed
	}
	return c.Conn.Write(data)
}

func TestCutOffDownloadResumes(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	deb, err := os.Stat(m.Sidecar)
	m.Check(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	m.Check(err)
	// No one connection can carry the whole package.
	metered := &meteredListener{Listener: listener, limit: deb.Size() * 2 / 3}
	m.StartPlane(lab.PlaneOptions{Listener: metered, Download: true}).Join("web").AwaitServing()
	if metered.cuts.Load() == 0 {
		t.Error("the download was never cut")
	}
}

func TestPackageWithWrongDigestNeverRuns(t *testing.T) {
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	dir := filepath.Join(m.Processes.Dir, "sidecars")
	m.Check(os.CopyFS(dir, os.DirFS(filepath.Dir(m.Sidecar))))
	plane := m.StartPlane(lab.PlaneOptions{SidecarDir: dir})

	// A disk fault changes a byte, and neither the size nor the time that the plane watches.
	deb, err := os.OpenFile(filepath.Join(dir, filepath.Base(m.Sidecar)), os.O_RDWR, 0)
	m.Check(err)
	defer deb.Close()
	info, err := deb.Stat()
	m.Check(err)
	flipByte := func() {
		middle := make([]byte, 1)
		_, err := deb.ReadAt(middle, info.Size()/2)
		m.Check(err)
		_, err = deb.WriteAt([]byte{^middle[0]}, info.Size()/2)
		m.Check(err)
		m.Check(os.Chtimes(deb.Name(), info.ModTime(), info.ModTime()))
	}
	plane.Replicas[0].Pause()
	flipByte()
	plane.Replicas[0].Resume()

	host := plane.Join("web")
	awaitVerdict(host, "digest")
	if unpacked, _ := filepath.Glob(filepath.Join(host.StateDir, "versions", "*", "pilot-agent")); len(unpacked) > 0 {
		t.Errorf("the damaged package was unpacked: %v", unpacked)
	}
	flipByte()
	host.AwaitServing()
}

func TestFullDiskIsNamedAndOutlasted(t *testing.T) {
	programs.NeedRoot(t, "mount a small disk")
	m := newMesh(t)
	m.AddGroup("web", lab.Proxyless)
	versions := filepath.Join(m.Processes.Dir, "small", "state", "versions")
	m.Check(os.MkdirAll(versions, 0o755))
	host := m.StartHost(lab.HostOptions{
		Name: "web", Token: m.StartPlane(lab.PlaneOptions{}).Token("web"), StateDir: filepath.Dir(versions),
		// The mount is in a namespace of the agent's own, and goes with it.
		Enter: []string{"unshare", "--mount", "sh", "-c", `mount -t tmpfs -o size=4m,mode=755 tmpfs "$0" && exec "$@"`, versions},
	})
	awaitVerdict(host, "free some space")
	_, err := programs.Output(exec.CommandContext(t.Context(), "nsenter", "--mount", fmt.Sprint("--target=", host.PID()),
		"mount", "-o", "remount,size=1g", versions))
	m.Check(err)
	host.AwaitServing()
}

func TestInstalledSidecarIsUsedInPlace(t *testing.T) {
	dpkg := programs.Need(t, "dpkg-deb")
	m := newMesh(t)
	m.AddExplicitGroup("web")
	m.StandIn = m.ControlPort
	root := filepath.Join(m.Processes.Dir, "image")
	_, err := programs.Output(exec.CommandContext(t.Context(), dpkg, "--extract", m.Sidecar, root))
	m.Check(err)
	plane := m.StartPlane(lab.PlaneOptions{SidecarDir: t.TempDir()})

	host := m.StartHost(lab.HostOptions{Token: plane.Token("web"), AgentConfig: fmt.Sprintf("sidecar: {installRoot: %q}", root)})
	command, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", host.AwaitServing().Sidecar.PID))
	if want := filepath.Join(root, "usr/local/bin/pilot-agent"); command != want {
		t.Errorf("the sidecar is %q, %v; want %s", command, err, want)
	}
	awaitVerdict(plane.Join("web"), "istio-sidecar")
}
