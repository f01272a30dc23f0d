package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxGuests bounds the connections of other accounts, which so cannot crowd root out.
	maxGuests   = 64
	maxOrder    = 4 << 10
	peerTimeout = 10 * time.Second
)

// Server answers on the socket.
type Server struct {
	listener *net.UnixListener
	path     string
	guests   chan struct{}

	mu     sync.Mutex
	status *Status
	// changed is closed when status is replaced.
	changed chan struct{}
}

// Listen opens the socket in a state directory that the caller has locked.
func Listen(dir string) (*Server, error) {
	s := &Server{path: filepath.Join(dir, socketName), guests: make(chan struct{}, maxGuests), changed: make(chan struct{})}
	_ = os.Remove(s.path)
	var err error
	s.listener, err = atSocket(dir, func(path string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	})
	if err == nil {
		s.listener.SetUnlinkOnClose(false)
		err = os.Chmod(s.path, 0o666)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the control socket: %w", err)
	}
	return s, nil
}

// Publish replaces the status, which the caller must not change afterwards.
func (s *Server) Publish(status Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !reflect.DeepEqual(s.status, &status) {
		close(s.changed)
		s.status, s.changed = &status, make(chan struct{})
	}
}

// Status returns the last that was published, which is nil at first, and a channel that closes at the next.
func (s *Server) Status() (*Status, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status, s.changed
}

// Serve answers until ctx ends, and then removes the socket. obey returns once an order is carried out.
func (s *Server) Serve(ctx context.Context, obey func(context.Context, Order) error) {
	var open sync.WaitGroup
	defer open.Wait()
	defer os.Remove(s.path)
	context.AfterFunc(ctx, func() { _ = s.listener.Close() })
	for ctx.Err() == nil {
		conn, err := s.listener.AcceptUnix()
		if err != nil {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		trusted := isTrusted(conn)
		if !trusted {
			select {
			case s.guests <- struct{}{}:
			default:
				_ = conn.Close()
				continue
			}
		}
		open.Go(func() {
			s.answer(ctx, conn, trusted, obey)
			_ = conn.Close()
			if !trusted {
				<-s.guests
			}
		})
	}
}

func isTrusted(conn *net.UnixConn) (trusted bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) //nolint:gosec // A descriptor fits.
			trusted = err == nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid())
		})
	}
	return trusted
}

func (s *Server) answer(ctx context.Context, conn net.Conn, trusted bool, obey func(context.Context, Order) error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetReadDeadline(time.Now().Add(peerTimeout))
	var order Order
	if json.NewDecoder(io.LimitReader(conn, maxOrder)).Decode(&order) != nil {
		return
	}
	send := func(r reply) error {
		_ = conn.SetWriteDeadline(time.Now().Add(peerTimeout))
		return json.NewEncoder(conn).Encode(r)
	}
	if order.Verb != watch {
		err := errors.New("only root may do that; run it again with sudo")
		if trusted {
			err = obey(ctx, order)
		}
		if err != nil {
			_ = send(reply{Error: err.Error()})
			return
		}
	}
	go func() {
		_ = conn.SetReadDeadline(time.Time{})
		_, _ = io.CopyN(io.Discard, conn, maxOrder)
		hangUp()
	}()
	for ctx.Err() == nil {
		status, changed := s.Status()
		if !trusted {
			status = status.forGuest()
		}
		if status != nil && send(reply{Status: status}) != nil {
			return
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
}
