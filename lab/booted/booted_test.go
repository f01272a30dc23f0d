package booted

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"mesh.internal/onboarding/lab/programs"
)

func TestHostReachesOnlyItsNetwork(t *testing.T) {
	programs.NeedRoot(t, "boot a host")
	network, err := NewNetwork(t.Context())
	programs.Check(t, err)
	defer func() {
		if err := network.Close(); err != nil {
			t.Error(err)
		}
	}()
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Listener.Close()
	server.Listener, err = net.Listen("tcp", network.Gateway.String()+":0")
	programs.Check(t, err)
	server.Start()
	defer server.Close()

	host, err := network.Boot(t.Context(), Spec{Name: "one"})
	programs.Check(t, err)
	_, err = host.Run(t.Context(), "touch /root/kept /run/lost")
	programs.Check(t, err)
	programs.Check(t, host.Reboot(t.Context()))
	for script, want := range map[string]string{
		"curl -s " + server.URL: "404 page not found",
		"ip route show default": "",
		"hostname":              "one",
		"ls /root/kept /run/lost 2>/dev/null || true": "/root/kept",
	} {
		if got, err := host.Run(t.Context(), script); err != nil || got != want {
			t.Errorf("%s printed %q, %v; want %q", script, got, err, want)
		}
	}
}
