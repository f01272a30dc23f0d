package main

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/chaos"
)

func runChaos(ctx context.Context, args []string) error {
	var options chaos.Options
	flags := flag.NewFlagSet("chaos", flag.ExitOnError)
	flags.Uint64Var(&options.Seed, "seed", 1, "fixes the faults, their order and their lengths")
	flags.IntVar(&options.Faults, "faults", 99, "how many faults to inject")
	flags.BoolVar(&options.Direct, "direct", false, "have sidecars dial istiod, not the tunnel")
	flags.BoolVar(&options.ShortOnly, "short", false, "leave out the faults that outlast --lost-after")
	flags.BoolVar(&options.Changes, "changes", false, "add rollouts and edits")
	_ = flags.Parse(args) // It exits on an error.
	if options.Faults < 1 || flags.NArg() > 0 {
		return errors.New("usage: lab chaos [-seed N] [-faults N] [-direct] [-short] [-changes], with at least one fault")
	}
	// This is kept apart, since a failure of t would bury the result under every log.
	var failed error
	err := lab.Run(ctx, func(t lab.T) {
		fmt.Printf("%d faults from seed %d\n", options.Faults, options.Seed)
		result := chaos.Run(t, startMesh(t), options)
		fmt.Println(result)
		failed = result.Clean()
	})
	return errors.Join(err, failed)
}
