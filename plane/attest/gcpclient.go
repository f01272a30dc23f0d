package attest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
)

const (
	gcpScope    = "https://www.googleapis.com/auth/compute.readonly"
	gcpUniverse = "googleapis.com"
	// maxComputeReply allows for an instance's 512 KiB of metadata, with every byte escaped.
	maxComputeReply = 4 << 20
)

// gcpAPI reads from the Compute API.
type gcpAPI struct {
	client *http.Client
	base   string
}

// gcpError is a reply other than the resource.
type gcpError struct {
	status              int
	message, retryAfter string
	throttled           bool
}

func (e gcpError) Error() string {
	return fmt.Sprintf("the API answered %d %.300s", e.status, e.message)
}

func transientGCP(err error) bool {
	reply, ok := errors.AsType[gcpError](err)
	return ok && (transientStatus(reply.status) || reply.throttled)
}

func gcpCredentials(ctx context.Context, file string) (*google.Credentials, error) {
	if file == "" {
		return google.FindDefaultCredentials(ctx, gcpScope)
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return google.CredentialsFromJSON(ctx, text, gcpScope) //nolint:staticcheck // The file is the operator's, and may be of any type.
}

func connectGCP(ctx context.Context, config GCPConfig, client *http.Client) (gcpAPI, error) {
	credentials, err := gcpCredentials(context.WithValue(ctx, oauth2.HTTPClient, client), config.CredentialsFile)
	if err != nil {
		return gcpAPI{}, err
	}
	var file struct {
		Type     string `json:"type"`
		Universe string `json:"universe_domain"`
	}
	_ = json.Unmarshal(credentials.JSON, &file) // A metadata server's credentials have no file.
	tokens, universe := credentials.TokenSource, cmp.Or(file.Universe, gcpUniverse)
	// Other universes have no token exchange, and take a JWT that the key itself has signed.
	if universe != gcpUniverse && file.Type == "service_account" {
		tokens, err = google.JWTAccessTokenSourceWithScope(credentials.JSON, gcpScope)
	}
	authorized := *client
	authorized.Transport = &oauth2.Transport{Source: tokens, Base: client.Transport}
	return gcpAPI{&authorized, strings.TrimSuffix(cmp.Or(config.Endpoints.Compute, "https://compute."+universe), "/") + "/compute/v1"}, err
}

// gcpGet reads the resource at a path that starts with /projects/.
func gcpGet[T gcpInstance | gcpDisk](ctx context.Context, api gcpAPI, path string) (resource T, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, api.base+path, nil)
	if err != nil {
		return resource, err
	}
	response, err := api.client.Do(request)
	if err != nil {
		return resource, err
	}
	defer response.Body.Close()
	body, err := readAtMost(response.Body, maxComputeReply)
	if err != nil {
		return resource, err
	}
	if response.StatusCode == http.StatusOK {
		err = json.Unmarshal(body, &resource)
		return resource, err
	}
	var reply struct {
		Error struct {
			Message string
			Errors  []struct{ Reason string }
		}
	}
	_ = json.Unmarshal(body, &reply) // The status is enough.
	failure := gcpError{status: response.StatusCode, message: reply.Error.Message, retryAfter: response.Header.Get("Retry-After")}
	for _, item := range reply.Error.Errors {
		failure.throttled = failure.throttled || item.Reason == "rateLimitExceeded" || item.Reason == "userRateLimitExceeded"
	}
	return resource, failure
}
