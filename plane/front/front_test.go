package front_test

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"mesh.internal/onboarding/plane/front"
)

// pipes is a listener in memory, so that time can pass in a bubble.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }

func TestStrangersGetBoundedTimeAndRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		listener := make(pipes)
		port := front.New(listener, nil)
		go port.Serve(ctx)
		dial := func() net.Conn {
			near, far := net.Pipe()
			listener <- far
			synctest.Wait()
			return near
		}
		expectLife := func(who string, conn net.Conn, want time.Duration) {
			start := time.Now()
			if _, _ = io.Copy(io.Discard, conn); time.Since(start) != want {
				t.Errorf("%s lasted %s, want %s", who, time.Since(start), want)
			}
		}
		expectLife("a silent peer", dial(), 10*time.Second)

		talker := dial()
		_, _ = io.WriteString(talker, "PRI ")
		if _, err := port.GRPC().Accept(); err != nil {
			t.Fatal(err)
		}
		expectLife("a peer that proves nothing", talker, 2*time.Minute)

		oldest, newest := dial(), net.Conn(nil)
		for range front.MaxStrangers {
			newest = dial()
		}
		expectLife("the oldest of a crowd", oldest, 0)
		expectLife("the newest", newest, 10*time.Second)
	})
}
