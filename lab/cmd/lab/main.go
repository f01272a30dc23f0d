// Command lab is behind make demo, make chaos, make bench, make lab-up and make lab-down.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/programs"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:])
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	checkout, err := programs.Checkout()
	if err != nil {
		return err
	}
	if err := os.Chdir(checkout); err != nil {
		return err
	}
	if len(args) > 0 && args[0] == "chaos" {
		return runChaos(ctx, args[1:])
	}
	if len(args) > 0 && args[0] == "bench" {
		return runBench(ctx, args[1:])
	}
	switch strings.Join(args, " ") {
	case "demo":
		return lab.Run(ctx, func(t lab.T) { demo(t, os.Geteuid() == 0) })
	case "demo -no-pods":
		return lab.Run(ctx, func(t lab.T) { demo(t, false) })
	case "up":
		return up(ctx)
	case "hold":
		return hold(ctx)
	case "down":
		return down()
	}
	return errors.New("usage: lab demo [-no-pods] | chaos | bench | up | down")
}

// startMesh starts a lab, for as long as t lasts, with the namespace "demo".
func startMesh(t lab.T) *lab.Mesh {
	l, err := lab.Start(t.Context(), cluster.IstiodOptions{})
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() {
		if err := l.Close(); err != nil {
			t.Errorf("cannot clean up: %v", err)
		}
	})
	return l.NewNamedMesh(t, "demo")
}
