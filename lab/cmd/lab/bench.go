package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/bench"
	"mesh.internal/onboarding/lab/podcluster"
	"mesh.internal/onboarding/lab/programs"
)

func runBench(ctx context.Context, args []string) error {
	var options bench.Options
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.IntVar(&options.Runs, "runs", 41, "most turns of each timed step, up to 200")
	flags.IntVar(&options.Hosts, "hosts", 10000, "size of the fleet")
	flags.IntVar(&options.Burst, "burst", 1000, "hosts that join at once")
	flags.IntVar(&options.Replicas, "replicas", 1, "replicas of the plane for a fleet, unless the limit of open files calls for more")
	flags.DurationVar(&options.Quiet, "quiet", time.Minute, "how long to watch an idle agent; the other waits are in proportion")
	flags.IntVar(&options.SidecarMB, "sidecar-mb", 150, "size of the sidecar whose install is timed")
	_ = flags.Parse(args) // It exits on an error.
	options.Parts = flags.Args()
	if options.Runs < 1 || options.Runs > 200 || options.Burst < 1 || options.Hosts < options.Burst || options.Hosts%options.Burst != 0 {
		return errors.New("-runs must be from 1 to 200, and -hosts a multiple of -burst")
	}
	for _, part := range options.Parts {
		if !slices.Contains(bench.Parts(), part) {
			return fmt.Errorf("%q is not a part; give the flags first, and then any of: %s", part, strings.Join(bench.Parts(), " "))
		}
	}
	var figures []bench.Figure
	report := func(figure bench.Figure) { figures = append(figures, figure) }
	// The two labs run one after the other, so that neither takes CPU from the other. A failure loses no figure from before it.
	var podsErr, labErr error
	if options.NeedsPods() {
		podsErr = lab.Run(ctx, func(t lab.T) { benchWithPods(t, options, report) })
	}
	if options.NeedsLab() && ctx.Err() == nil {
		labErr = lab.Run(ctx, func(t lab.T) { bench.Run(t, startMesh(t).Lab, options, report) })
	}
	flat := map[string]float64{}
	for _, figure := range figures {
		flat[figure.Key] = bench.Round(figure.Value)
	}
	text, err := json.MarshalIndent(flat, "", "  ")
	return errors.Join(podsErr, labErr, err, bench.Print(os.Stdout, figures), os.WriteFile(".lab/bench.json", append(text, '\n'), 0o644))
}

func benchWithPods(t lab.T, options bench.Options, report func(bench.Figure)) {
	c, err := podcluster.Start(t.Context())
	if programs.IsUnavailable(err) {
		t.Logf("skipped the comparison with a pod: %v", err)
		return
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Errorf("cannot clean up: %v", err)
		}
	})
	c.Disposable = true
	bench.RunWithPods(t, c, options, report)
}
