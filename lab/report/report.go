// Package report holds what the lab's test programs say, as JSON, to the tests
// that run them.
package report

import "time"

// Call is one call from a test client to a test server.
type Call struct {
	// Server is the name of the server that answered.
	Server string `json:"server"`
	// The SPIFFE ids are those of the mutual TLS handshake, and empty if there was none.
	ServerID string `json:"serverID"`
	ClientID string `json:"clientID"`
}

// Attempt is one line of `app load`.
type Attempt struct {
	Time  time.Time `json:"time"`
	Call  Call      `json:"call"`
	Error string    `json:"error,omitempty"`
}
