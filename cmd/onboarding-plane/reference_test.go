package main

import (
	"testing"

	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/reference"
)

func TestReferenceOfCommands(t *testing.T) {
	const intro = "`serve` runs in the cluster. The other commands run on your own machine, also [as `kubectl onboarding`](../fleet.md#as-a-kubectl-plugin). Unless a command says otherwise, it exits with 1 when it fails, and with 2 when it cannot read its arguments."
	root := newRootCommand(false)
	serve, _, err := root.Find([]string{"serve"})
	programs.Check(t, err)
	// The page must not depend on the machine that writes it.
	serve.Flag("replica").DefValue = "HOSTNAME"
	reference.Commands(root, intro).Check(t, *update)
}
