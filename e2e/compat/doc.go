// Package compat tests that today's product keeps what the last release
// promised: its protocol, its Go API, its names and its stored data.
// docs/compatibility.md says which test guards what.
package compat
