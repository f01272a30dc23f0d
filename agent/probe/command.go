package probe

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"mesh.internal/onboarding/sidecar/oneshot"
)

const (
	searchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	maxOutput  = 256
)

// commandError is a command's failure, with the start of what it wrote.
type commandError struct {
	error
	output string
}

func checkCommand(ctx context.Context, command []string, options Options) error {
	switch {
	case !options.AllowExec:
		return errors.New("this host runs no commands for probes; use an HTTP, TCP or gRPC probe, or set probe.allowExec in the AgentConfiguration")
	case len(command) == 0:
		return errors.New("it has no command")
	}
	path, err := lookPath(command[0])
	if err != nil {
		return err
	}
	output, err := oneshot.Command{Path: path, Args: command, Env: []string{"PATH=" + searchPath}, Account: options.Account, MaxOutput: maxOutput}.Run(ctx)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ctx.Err()):
		err = errTimeout
	}
	return &commandError{error: err, output: output}
}

// lookPath searches the command's PATH, not the agent's.
func lookPath(name string) (string, error) {
	dirs := filepath.SplitList(searchPath)
	if strings.Contains(name, "/") {
		dirs = []string{"/"}
	}
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("there is no program %q; give its full path, and each argument as an item of its own, since the command is not given to a shell", name)
}
