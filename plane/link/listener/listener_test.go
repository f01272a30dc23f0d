package listener_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"mesh.internal/onboarding/plane/link/listener"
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

func TestUnauthenticatedPeersGetBoundedTimeAndRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		socket := make(pipes)
		port := listener.New(socket, nil)
		go port.Serve(ctx)
		dial := func() net.Conn {
			near, far := net.Pipe()
			socket <- far
			synctest.Wait()
			return near
		}
		expectLife := func(who string, conn net.Conn, want time.Duration) {
			start := time.Now()
			_, _ = io.Copy(io.Discard, conn)
			if time.Since(start) != want {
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
		for range listener.MaxUnauthenticated {
			newest = dial()
		}
		expectLife("the oldest of a crowd", oldest, 0)
		expectLife("the newest", newest, 10*time.Second)
	})
}

// deaf never reads.
type deaf struct {
	net.Conn
	over <-chan struct{}
}

func (d deaf) Read([]byte) (int, error) { <-d.over; return 0, io.EOF }

func TestHandshakesTakeTurnsNewestFirstAndNoPeerHoldsOne(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	public, private, _ := ed25519.GenerateKey(nil)
	signed, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		socket, computing := make(pipes), make(chan string)
		go listener.New(socket, func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			computing <- hello.ServerName
			return &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: private}, nil
		}).Serve(ctx)
		greet := func(name string) {
			near, far := net.Pipe()
			socket <- far
			go func() {
				defer near.Close()
				_ = tls.Client(deaf{near, ctx.Done()}, &tls.Config{ServerName: name, MinVersion: tls.VersionTLS13}).HandshakeContext(ctx)
			}()
			synctest.Wait()
		}
		greet("first")
		greet("stale")
		time.Sleep(11 * time.Second)
		greet("older")
		greet("newer")
		start := time.Now()
		order := []string{<-computing, <-computing, <-computing}
		synctest.Wait()
		select {
		case late := <-computing:
			order = append(order, late)
		default:
		}
		if want := []string{"first", "newer", "older"}; !slices.Equal(order, want) || time.Since(start) != 0 {
			t.Errorf("the turns went to %v in %s, want %v at once", order, time.Since(start), want)
		}
	})
}

// clientHello is a TLS 1.3 record that offers X25519 and Ed25519, with key shares that may be none.
func clientHello(shares []byte) []byte {
	sized := func(body ...byte) []byte {
		return append(binary.BigEndian.AppendUint16(nil, uint16(len(body))), body...)
	}
	extension := func(id byte, body ...byte) []byte { return append([]byte{0, id}, sized(body...)...) }
	const versions, groups, signatures, keyShares = 43, 10, 13, 51
	extensions := slices.Concat(extension(versions, 2, 3, 4), extension(groups, sized(0, 29)...), extension(signatures, sized(8, 7)...), extension(keyShares, sized(shares...)...))
	hello := slices.Concat([]byte{3, 3}, make([]byte, 32), []byte{0}, sized(0x13, 1), []byte{1, 0}, sized(extensions...))
	return append([]byte{22, 3, 3}, sized(append([]byte{1, 0}, sized(hello...)...)...)...)
}

func TestASecondHelloWaitsForAnotherTurn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	share := slices.Concat([]byte{0, 29, 0, 32, 9}, make([]byte, 31))
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		socket, computing, finish := make(pipes), make(chan struct{}, 2), make(chan struct{})
		go listener.New(socket, func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			computing <- struct{}{}
			<-finish
			return nil, io.EOF
		}).Serve(ctx)
		greet := func(shares []byte) net.Conn {
			near, far := net.Pipe()
			socket <- far
			go func() { _, _ = io.Copy(io.Discard, near) }()
			_, _ = near.Write(clientHello(shares))
			synctest.Wait()
			return near
		}
		twice := greet(nil)
		greet(share)
		_, _ = twice.Write(clientHello(share))
		synctest.Wait()
		if len(computing) != 1 {
			t.Errorf("%d handshakes share one turn", len(computing))
		}
		close(finish)
		synctest.Wait()
		if len(computing) != 2 {
			t.Errorf("%d of 2 handshakes got a turn", len(computing))
		}
	})
}
