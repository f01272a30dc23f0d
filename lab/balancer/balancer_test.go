package balancer_test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"mesh.internal/onboarding/lab/balancer"
	"mesh.internal/onboarding/lab/programs"
)

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	programs.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// backend answers each byte with its name.
func backend(t *testing.T, name string) string {
	t.Helper()
	listener := listen(t)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				for {
					if _, err := conn.Read(make([]byte, 1)); err != nil {
						return
					}
					_, _ = io.WriteString(conn, name)
				}
			}()
		}
	}()
	return listener.Addr().String()
}

func TestBalancer(t *testing.T) {
	const silence, closed = "silence", "closed"
	// Nothing listens on port 1.
	b := balancer.Serve(listen(t), backend(t, "a"), "127.0.0.1:1", backend(t, "b"))
	defer b.Close()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", b.Address())
		programs.Check(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	expect := func(what string, conn net.Conn, want string) {
		t.Helper()
		patience := time.Minute
		if want == silence {
			patience = 200 * time.Millisecond
		}
		_, _ = conn.Write([]byte{0})
		programs.Check(t, conn.SetReadDeadline(time.Now().Add(patience)))
		answer := make([]byte, 1)
		_, err := conn.Read(answer)
		got := string(answer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			got = silence
		} else if err != nil {
			got = closed
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", what, got, want)
		}
	}

	first := dial()
	expect("the first link", first, "a")
	expect("a link whose backend is down", dial(), "b")
	b.Cut()
	expect("a cut link", first, closed)
	second := dial()
	expect("a link after a cut", second, "b")

	b.BlackHole()
	expect("an old link in a black hole", second, silence)
	b.Restore()
	expect("that link afterwards", second, silence)
	expect("a new link afterwards", dial(), "a")

	b.BlackHole()
	expect("a new link in a black hole", dial(), silence)
	b.Refuse()
	expect("a refused link", dial(), closed)
}
