package sockets

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
)

func TestSockDiagAgreesWithTheTables(t *testing.T) {
	for table, address := range map[string]string{"tcp": "127.0.0.3:0", "tcp6": "[::1]:0"} {
		t.Run(table, func(t *testing.T) {
			listener, err := net.Listen("tcp", address)
			if err != nil {
				t.Skipf("this machine has no such address: %v", err)
			}
			defer listener.Close()
			// The accepted end of this has the listener's address too.
			conn, err := net.Dial("tcp", listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			ours := func(all []Listener) []Listener {
				return slices.DeleteFunc(all, func(l Listener) bool { return l.At != netip.MustParseAddrPort(listener.Addr().String()) })
			}
			diagnosed, err := diagnose(table)
			if got, want := ours(diagnosed), ours(Read(os.DirFS("/"), table)); err != nil || len(want) != 1 || !slices.Equal(got, want) {
				t.Errorf("sock_diag gives %v (%v), and the table %v", got, err, want)
			}
		})
	}
}
