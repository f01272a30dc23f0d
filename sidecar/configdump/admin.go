// Package configdump learns from Envoy's admin port what the mesh has given a
// sidecar. A dump can be many megabytes, so it is read one resource at a time,
// and only after istiod has sent something new.
package configdump

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"mesh.internal/onboarding/sidecar/netns"
	"mesh.internal/onboarding/sidecar/sockets"
)

const (
	readTimeout = 30 * time.Second
	maxDump     = 512 << 20
	// maxResource bounds what is in memory at once.
	maxResource = 32 << 20
)

// Admin is Envoy's admin port.
type Admin struct{ *sockets.Port }

// NewAdmin returns the admin port of an Envoy that runs under an account.
func NewAdmin(port uint16, uid uint32, network netns.Namespace) Admin {
	return Admin{&sockets.Port{Number: port, UID: uid, Network: network}}
}

func (a Admin) get(ctx context.Context, path string, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	response, err := a.Get(ctx, path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the admin port answered %s with status %d", path, response.StatusCode)
	}
	return read(io.LimitReader(response.Body, maxDump))
}

// version changes whenever Envoy accepts listeners from istiod. It is empty if Envoy keeps no such stat.
func (a Admin) version(ctx context.Context) (string, error) {
	return a.stats(ctx, "%5Elistener_manager%5C.lds%5C.version$")
}

// stats returns the text of the few stats that match an escaped pattern.
func (a Admin) stats(ctx context.Context, filter string) (stats string, err error) {
	err = a.get(ctx, "/stats?filter="+filter, func(body io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(body, 1024))
		stats = string(text)
		return err
	})
	return stats, err
}

// eachResource reads {"configs": [...]}, which has no field when there are none.
func eachResource[T any](ctx context.Context, a Admin, query string, take func(T)) error {
	return a.get(ctx, "/config_dump?"+query, func(body io.Reader) error {
		limited := &io.LimitedReader{R: body, N: maxResource}
		decoder := json.NewDecoder(limited)
		for _, want := range []json.Token{json.Delim('{'), "configs", json.Delim('[')} {
			if token, err := decoder.Token(); token == json.Delim('}') {
				return nil
			} else if token != want {
				return errors.Join(errors.New("the admin port's answer is not a config dump"), err)
			}
		}
		for decoder.More() {
			var resource T
			if err := decoder.Decode(&resource); err != nil {
				return err
			}
			take(resource)
			limited.N = maxResource
		}
		_, err := decoder.Token()
		return err
	})
}
