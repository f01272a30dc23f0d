// Package dashboard serves a live web page of the fleet on loopback, with the Kubernetes rights of whoever started it.
//
// Any account and any web page on the machine can reach the port. So every call needs a
// secret, which the page gets from its address and sends in a header. No cookie is used, since those are shared between ports.
package dashboard

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"time"

	"mesh.internal/onboarding/plane/fleet"
)

//go:embed page
var files embed.FS

// policy lets the page load nothing from elsewhere, run no script in its text, and be shown in no frame.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

const maxBody = 4 << 10

// Server is one dashboard.
type Server struct {
	fleet fleet.Fleet
	// namespace is empty for all that the caller may see.
	namespace string
	socket    net.Listener
	secret    string
	snapshots snapshots
}

// New returns a dashboard that will serve on a socket.
func New(all fleet.Fleet, namespace string, socket net.Listener) *Server {
	return &Server{fleet: all, namespace: namespace, socket: socket, secret: rand.Text()}
}

// URL is the page's address. The secret is in the part that a browser sends to no server.
func (s *Server) URL() string { return "http://" + s.socket.Addr().String() + "/#secret=" + s.secret }

// Serve answers until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	server := &http.Server{Handler: s.handler(), ReadHeaderTimeout: 10 * time.Second, BaseContext: func(net.Listener) context.Context { return ctx }}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(s.socket); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) handler() http.Handler {
	api := http.NewServeMux()
	api.Handle("GET /api/overview", answer(s.overview))
	api.Handle("GET /api/hosts", answer(s.search))
	api.Handle("GET /api/hosts/{namespace}/{name}", answer(s.describe))
	api.Handle("GET /api/hosts/{namespace}/{name}/checks", answer(s.checks))
	api.HandleFunc("GET /api/hosts/{namespace}/{name}/logs", s.logs)
	api.Handle("POST /api/hosts/{namespace}/{name}/{verb}", answer(s.act))
	api.Handle("POST /api/rollouts/{namespace}/{name}/{verb}", answer(s.steer))
	api.Handle("POST /api/groups/{namespace}/{name}/join", answer(s.joinLine))

	page, _ := fs.Sub(files, "page")
	all := http.NewServeMux()
	all.Handle("/", http.FileServerFS(page))
	all.HandleFunc("/api/", func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+s.secret)) != 1 {
			http.Error(w, "this page lacks the dashboard's secret; open the whole address that the command printed", http.StatusUnauthorized)
			return
		}
		api.ServeHTTP(w, r)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A site that has pointed its own name at loopback is not this page.
		if name := (&url.URL{Host: r.Host}).Hostname(); name != "127.0.0.1" && name != "localhost" {
			http.Error(w, "the dashboard answers only at 127.0.0.1 and localhost", http.StatusForbidden)
			return
		}
		for name, value := range map[string]string{
			"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer", "Cache-Control": "no-store",
			"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin",
		} {
			w.Header().Set(name, value)
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxBody)
		all.ServeHTTP(w, r)
	})
}

// answer sends what a function returns as JSON, or its error as text for the page to show.
func answer[T any](find func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		value, err := find(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value)
	})
}
