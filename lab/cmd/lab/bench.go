package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"time"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/bench"
)

func runBench(ctx context.Context, args []string) error {
	var options bench.Options
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.IntVar(&options.Runs, "runs", 41, "number of each timed start, up to 200")
	flags.IntVar(&options.Hosts, "hosts", 10000, "size of the fleet")
	flags.IntVar(&options.Burst, "burst", 1000, "hosts that join at once")
	flags.DurationVar(&options.Quiet, "quiet", time.Minute, "how long to watch idleness")
	flags.IntVar(&options.SidecarMB, "sidecar-mb", 150, "size of the sidecar whose install is timed")
	_ = flags.Parse(args) // It exits on an error.
	options.Parts = flags.Args()
	if options.Runs < 1 || options.Runs > 200 || options.Burst < 1 || options.Hosts <= options.Burst || options.Hosts%options.Burst != 0 {
		return errors.New("-runs must be from 1 to 200, and -hosts a multiple of -burst")
	}
	return lab.Run(ctx, func(t lab.T) {
		m := startMesh(t)
		figures, flat := bench.Run(t, m.Lab, options), map[string]float64{}
		for _, figure := range figures {
			flat[figure.Key] = bench.Round(figure.Value)
		}
		text, err := json.MarshalIndent(flat, "", "  ")
		m.Check(errors.Join(err, bench.Print(os.Stdout, figures), os.WriteFile(".lab/bench.json", append(text, '\n'), 0o644)))
	})
}
