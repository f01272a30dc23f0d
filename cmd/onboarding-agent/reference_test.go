package main

import (
	"testing"

	"mesh.internal/onboarding/lab/reference"
)

func TestReferenceOfCommands(t *testing.T) {
	const intro = "This program runs on each host. With no command it runs the daemon, as `run` does. It exits with 1 when a command fails, and with 2 when it cannot read its arguments."
	reference.Commands(newRootCommand(), intro).Check(t, *update)
}
