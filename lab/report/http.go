package report

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"mesh.internal/onboarding/lab/process"
)

// CallPath is where the HTTP application answers with a Call.
const CallPath = "/call"

// CallTimeout is shorter than a long fault of the fault run, so that a call which stalls through one counts as failed.
const CallTimeout = 14 * time.Second

// CallOf describes a request as the HTTP application got it. Envoy puts both identities of its handshake in a header.
func CallOf(server string, request *http.Request) Call {
	call := Call{Server: server}
	for field := range strings.SplitSeq(request.Header.Get("X-Forwarded-Client-Cert"), ";") {
		switch name, value, _ := strings.Cut(field, "="); name {
		case "By":
			call.ServerID = value
		case "URI":
			call.ClientID = value
		}
	}
	return call
}

// Get makes one call to the HTTP application at a host:port.
func Get(ctx context.Context, client *http.Client, address string) (call Call, err error) {
	body, err := process.Fetch(ctx, client, http.MethodGet, "http://"+address+CallPath)
	if err != nil {
		return call, err
	}
	err = json.Unmarshal(body, &call)
	return call, err
}
