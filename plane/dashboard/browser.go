package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
)

// OpenBrowser shows the page, and returns a file that the caller removes at its end. The browser
// is given that file, which leads to the page, since other accounts can read a program's arguments.
func (s *Server) OpenBrowser(ctx context.Context) (path string, err error) {
	file, err := os.CreateTemp("", "onboarding-dashboard-*.html")
	if err != nil {
		return "", err
	}
	_, err = fmt.Fprintf(file, `<!doctype html><meta http-equiv="refresh" content="0;url=%s">`, s.URL())
	if err = errors.Join(err, file.Close()); err != nil {
		return file.Name(), err
	}
	opener := cmp.Or(os.Getenv("BROWSER"), map[string]string{"darwin": "open", "windows": "explorer"}[runtime.GOOS], "xdg-open")
	// The browser outlasts the dashboard.
	cmd := exec.CommandContext(context.WithoutCancel(ctx), opener, file.Name())
	if err := cmd.Start(); err != nil {
		return file.Name(), err
	}
	go func() { _ = cmd.Wait() }()
	return file.Name(), nil
}
