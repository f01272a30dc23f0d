package programs

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
)

// Build compiles one of this checkout's commands, such as "lab/cmd/guard", into
// .lab/bin and returns its path. Go links it again only if it has changed.
func Build(ctx context.Context, command string, race bool) (string, error) {
	checkout, err := Checkout()
	if err != nil {
		return "", err
	}
	name := path.Base(command)
	binary := filepath.Join(checkout, ".lab", "bin", name)
	if race {
		binary = filepath.Join(checkout, ".lab", "bin", "race", name)
	}
	defer showProgress("building " + command)()
	unlock, err := lock(ctx, filepath.Join(checkout, ".lab", "locks", name))
	if err != nil {
		return "", err
	}
	defer unlock()
	_, err = Output(exec.CommandContext(ctx, "go", "build", "-C", checkout, "-buildvcs=false",
		fmt.Sprint("-race=", race), "-ldflags=-s -w", "-o", binary, "./"+command))
	if err != nil {
		return "", fmt.Errorf("cannot build %s: %w", command, err)
	}
	return binary, nil
}

// Make runs make in a directory. It passes on none of the flags of a make that started the lab.
func Make(ctx context.Context, dir string, args ...string) error {
	program, err := Find(ctx, "make")
	if err != nil {
		return err
	}
	defer showProgress("running make " + args[0])()
	cmd := exec.CommandContext(ctx, program, append([]string{"-C", dir}, args...)...)
	cmd.Env = append(os.Environ(), "MAKEFLAGS=")
	_, err = Output(cmd)
	return err
}
