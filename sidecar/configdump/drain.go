package configdump

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// RequestStats matches the gauges of inbound requests in flight, which Istio leaves out unless it is asked.
const RequestStats = `http[.]inbound_.*downstream_rq_active`

// Load is what an Envoy carries.
type Load struct {
	// Listening says that it has begun to take connections.
	Listening   bool
	Connections int
	// Uptime changes when Envoy counts its connections afresh, by default every 5 s.
	Uptime int
}

// Load returns what Envoy carries.
func (a Admin) Load(ctx context.Context) (load Load, err error) {
	err = a.eachGauge(ctx, `^(listener_manager[.]workers_started|server[.](total_connections|uptime))$`, func(name string, value int) {
		switch name {
		case "server.total_connections":
			load.Connections = value
		case "server.uptime":
			load.Uptime = value
		default:
			load.Listening = value != 0
		}
	})
	return load, err
}

// Requests returns the number of inbound HTTP requests in flight.
func (a Admin) Requests(ctx context.Context) (total int, err error) {
	err = a.eachGauge(ctx, "^"+RequestStats+"$", func(_ string, value int) { total += value })
	return total, err
}

func (a Admin) eachGauge(ctx context.Context, pattern string, take func(name string, value int)) error {
	return a.get(ctx, "/stats?filter="+url.QueryEscape(pattern), func(body io.Reader) error {
		lines := bufio.NewScanner(io.LimitReader(body, maxStats))
		for lines.Scan() {
			name, text, _ := strings.Cut(lines.Text(), ": ")
			value, _ := strconv.Atoi(text)
			take(name, value)
		}
		return lines.Err()
	})
}

// AskCallersToReconnect has Envoy end each HTTP connection after its next response.
func (a Admin) AskCallersToReconnect(ctx context.Context) error {
	return a.post(ctx, "/drain_listeners?graceful&skip_exit")
}

// CloseListeners has Envoy take no more connections. Those that are open stay.
func (a Admin) CloseListeners(ctx context.Context) error { return a.post(ctx, "/drain_listeners") }

// Quit has Envoy close every connection and exit. pilot-agent then exits too.
func (a Admin) Quit(ctx context.Context) error { return a.post(ctx, "/quitquitquit") }

func (a Admin) post(ctx context.Context, path string) error {
	response, err := a.Request(ctx, http.MethodPost, path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the admin port answered %s with status %d", path, response.StatusCode)
	}
	return nil
}
