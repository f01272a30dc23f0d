package runner

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// ExecSidecar is the unit's side of Systemd: it replaces this process with the
// sidecar that the agent last asked for. It returns only on failure.
func (u Unit) ExecSidecar() error {
	launch, err := readLaunch(u.launchFile())
	if err == nil {
		err = enter(launch)
	}
	if err != nil {
		return err
	}
	err = syscall.Exec(launch.Path, append([]string{cmp.Or(launch.Name, launch.Path)}, launch.Args...), launch.Env) //nolint:gosec // Only root can write the launch file.
	return fmt.Errorf("cannot run %s: %w", launch.Path, err)
}

// enter gives this process the directory and the output that the sidecar inherits.
func enter(launch Launch) error {
	if err := os.Chdir(launch.Dir); err != nil {
		return fmt.Errorf("cannot enter the sidecar's directory: %w", err)
	}
	for _, stream := range []*os.File{os.Stdout, os.Stderr} {
		if err := throughPipe(stream); err != nil {
			return fmt.Errorf("cannot relay %s: %w", stream.Name(), err)
		}
	}
	return nil
}

// throughPipe puts a pipe in the stream's place. Envoy opens /dev/stdout for
// its access log, which fails on the journal's socket and on a file of root's.
func throughPipe(stream *os.File) error {
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	relay := exec.Command("cat") //nolint:noctx // It ends with the sidecar.
	relay.Stdin, relay.Stdout = reader, stream
	if err := relay.Start(); err != nil {
		return err
	}
	return unix.Dup3(int(writer.Fd()), int(stream.Fd()), 0)
}
