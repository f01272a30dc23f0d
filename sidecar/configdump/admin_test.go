package configdump

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"sync/atomic"
	"testing"
)

// recordedEnvoy plays back answers. The scenarios in e2e read the real one.
type recordedEnvoy struct {
	Admin
	version, dumps atomic.Int32
	dump           atomic.Pointer[string]
}

func newRecordedEnvoy(t *testing.T, dump string) *recordedEnvoy {
	e := &recordedEnvoy{}
	e.dump.Store(&dump)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stats" {
			fmt.Fprintln(w, "listener_manager.lds.version:", e.version.Load())
			return
		}
		e.dumps.Add(1)
		fmt.Fprint(w, *e.dump.Load())
	}))
	t.Cleanup(server.Close)
	e.Admin = NewAdmin(netip.MustParseAddrPort(server.Listener.Addr().String()).Port(), uint32(os.Geteuid()), "")
	return e
}

func (e *recordedEnvoy) push(dump string) {
	e.dump.Store(&dump)
	e.version.Add(1)
}
