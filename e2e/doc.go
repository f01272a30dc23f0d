// Package e2e holds the scenarios that drive the built binaries in the lab.
package e2e
