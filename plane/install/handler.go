package install

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	agentPackage   = "onboarding-agent"
	sidecarPackage = "istio-sidecar"

	// Downloads need no enrollment, so their number and their length are limited.
	maxDownloads    = 256
	downloadTimeout = 10 * time.Minute
	maxShortToken   = 1024
)

// Options says what a handler serves.
type Options struct {
	// Endpoint is the advertised host:port.
	Endpoint string
	// TrustBundle returns the endpoint's PEM roots, or nothing for a public CA.
	TrustBundle func() []byte
	// CompleteToken returns the whole token for that of a short line.
	CompleteToken func(short string) (string, error)
	// PackageDir holds one NAME_VERSION_ARCH.FORMAT file for each package, as `make packages` leaves them.
	PackageDir string
	// Sidecar, if set, returns the file of the istio-sidecar .deb for an Istio
	// revision ("" is the default one) and an architecture, or "" if there is none.
	Sidecar func(revision, arch string) string
	Log     *slog.Logger
}

type handler struct {
	Options
	downloads chan struct{}

	mu   sync.Mutex
	sums map[string]checksum
}

type checksum struct {
	of     fs.FileInfo
	digest []byte
}

// NewHandler serves everything under /install/, at the paths of Tetrate's package repository.
func NewHandler(options Options) http.Handler {
	h := &handler{Options: options, downloads: make(chan struct{}, maxDownloads), sums: map[string]checksum{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /install/install.sh", func(w http.ResponseWriter, _ *http.Request) { sendText(w, Script(h.Endpoint, h.TrustBundle())) })
	mux.HandleFunc("GET /install/run", func(w http.ResponseWriter, _ *http.Request) { sendText(w, firstScript(h.Endpoint, h.TrustBundle())) })
	mux.HandleFunc("POST /install/token", h.completeToken)
	mux.HandleFunc("GET /install/{$}", h.list)
	mux.HandleFunc("GET /install/{format}/{$}", h.list)
	mux.HandleFunc("GET /install/{format}/{arch}/{$}", h.list)
	mux.HandleFunc("GET /install/{format}/{arch}/{file}", h.download)
	mux.HandleFunc("GET /install/istio-sidecar/{revision}/{format}/{arch}/{file}", h.download)
	// ServeMux refuses these patterns side by side, since some paths would match both.
	all := http.NewServeMux()
	all.HandleFunc("GET /install/repository/{file...}", h.repository)
	all.Handle("/", mux)
	return all
}

func sendText(w http.ResponseWriter, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, text) //nolint:gosec // A browser shows text/plain as text.
}

func (h *handler) completeToken(w http.ResponseWriter, r *http.Request) {
	short, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxShortToken))
	if err != nil {
		http.Error(w, fmt.Sprintf("the token did not arrive, or is longer than %d bytes; paste the line again", maxShortToken), http.StatusBadRequest)
		return
	}
	whole, err := h.CompleteToken(string(short))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	sendText(w, whole)
}

func formats() []string       { return []string{"deb", "rpm"} }
func architectures() []string { return []string{"amd64", "arm64"} }

// list writes only names of its own, so there is nothing to escape.
func (h *handler) list(w http.ResponseWriter, r *http.Request) {
	format, arch := r.PathValue("format"), r.PathValue("arch")
	var entries []string
	switch {
	case format == "":
		entries = []string{"deb/", "rpm/", "install.sh"}
	case arch == "" && slices.Contains(formats(), format):
		entries = []string{"amd64/", "arm64/"}
	default:
		for _, name := range []string{agentPackage, sidecarPackage} {
			if _, err := h.find(name, "", format, arch); err == nil {
				entries = append(entries, name+"."+format, name+"."+format+".sha256")
			}
		}
	}
	if len(entries) == 0 {
		http.NotFound(w, r)
		return
	}
	var links strings.Builder
	for _, entry := range entries {
		links.WriteString(`<a href="` + entry + `">` + entry + "</a>\n")
	}
	page := "<!doctype html>\n<pre>\n" + links.String()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = io.WriteString(w, page+"</pre>\n") //nolint:gosec // find accepts only known formats.
}

func (h *handler) download(w http.ResponseWriter, r *http.Request) {
	format := r.PathValue("format")
	fileName, wantSum := strings.CutSuffix(r.PathValue("file"), ".sha256")
	name, ok := strings.CutSuffix(fileName, "."+format)
	if !ok {
		http.NotFound(w, r)
		return
	}
	path, err := h.find(name, r.PathValue("revision"), format, r.PathValue("arch"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	h.sendInTurn(w, r, path, fileName, wantSum)
}

func (h *handler) sendInTurn(w http.ResponseWriter, r *http.Request, path, fileName string, wantSum bool) {
	select {
	case h.downloads <- struct{}{}:
		defer func() { <-h.downloads }()
	default:
		w.Header().Set("Retry-After", "5")
		http.Error(w, fmt.Sprintf("%d downloads are under way; try again shortly", maxDownloads), http.StatusServiceUnavailable)
		return
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(downloadTimeout))
	if err := h.send(w, r, path, fileName, wantSum); err != nil {
		h.Log.Error("cannot read a package", "error", err)
		http.Error(w, "the plane cannot read this package; its log says why", http.StatusInternalServerError)
	}
}

// find returns a package's file. Nothing from the request becomes part of a path.
func (h *handler) find(name, revision, format, arch string) (string, error) {
	known := name == sidecarPackage || (name == agentPackage && revision == "")
	if !known || !slices.Contains(formats(), format) || !slices.Contains(architectures(), arch) {
		return "", fmt.Errorf("there is no such package; there are %s and %s, as deb and rpm, for amd64 and arm64", agentPackage, sidecarPackage)
	}
	if name == sidecarPackage && format == "deb" && h.Sidecar != nil {
		if path := h.Sidecar(revision, arch); path != "" {
			return path, nil
		}
	}
	pattern := name + "_*_" + arch + "." + format
	var matches []string
	if h.PackageDir != "" {
		// A subdirectory holds the packages of the revision that it is named for.
		all, _ := fs.Glob(os.DirFS(h.PackageDir), pattern)
		nested, _ := fs.Glob(os.DirFS(h.PackageDir), "*/"+pattern)
		matches = slices.DeleteFunc(append(all, nested...), func(match string) bool {
			return filepath.Dir(match) != cmp.Or(revision, ".")
		})
	}
	if len(matches) != 1 {
		return "", fmt.Errorf("the plane's --package-dir holds %d files named %s; it needs exactly one", len(matches), pattern)
	}
	return filepath.Join(h.PackageDir, matches[0]), nil
}

func (h *handler) send(w http.ResponseWriter, r *http.Request, path, fileName string, wantSum bool) error {
	file, err := os.Open(path) //nolint:gosec // find chose it.
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !wantSum {
		// Reproducible packages share their dates, so a date would not tell them apart.
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r, fileName, time.Time{}, file)
		return nil
	}
	digest, err := h.digest(file, info)
	if err != nil {
		return err
	}
	sendText(w, fmt.Sprintf("%x  %s\n", digest, fileName))
	return nil
}

// digest reads each version of a file once, however many hosts ask.
func (h *handler) digest(file *os.File, info fs.FileInfo) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if sum, ok := h.sums[file.Name()]; ok && os.SameFile(sum.of, info) && sum.of.Size() == info.Size() && sum.of.ModTime().Equal(info.ModTime()) {
		return sum.digest, nil
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return nil, err
	}
	h.sums[file.Name()] = checksum{of: info, digest: hash.Sum(nil)}
	return hash.Sum(nil), nil
}
