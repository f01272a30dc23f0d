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
	"net"
	"net/http"
	"strconv"
	"time"
)

const (
	readTimeout = 30 * time.Second
	maxDump     = 512 << 20
)

// Admin is the number of Envoy's admin port.
type Admin uint16

// dial tries both families, since Envoy listens in that of the host's address.
func (a Admin) dial(ctx context.Context, _, _ string) (conn net.Conn, err error) {
	for _, loopback := range []string{"127.0.0.1", "::1"} {
		if conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(loopback, strconv.Itoa(int(a)))); err == nil {
			return conn, nil
		}
	}
	return nil, fmt.Errorf("nothing answers on Envoy's admin port, %d", a)
}

func (a Admin) get(ctx context.Context, path string, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+path, nil)
	if err != nil {
		return err
	}
	// A bare transport uses no proxy and follows no redirect.
	response, err := (&http.Transport{DisableKeepAlives: true, DialContext: a.dial}).RoundTrip(request)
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
func (a Admin) version(ctx context.Context) (version string, err error) {
	err = a.get(ctx, "/stats?filter=%5Elistener_manager%5C.lds%5C.version$", func(body io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(body, 1024))
		version = string(text)
		return err
	})
	return version, err
}

// eachResource reads {"configs": [...]}, which has no field when there are none.
func eachResource[T any](ctx context.Context, a Admin, query string, take func(T)) error {
	return a.get(ctx, "/config_dump?"+query, func(body io.Reader) error {
		decoder := json.NewDecoder(body)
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
		}
		_, err := decoder.Token()
		return err
	})
}
