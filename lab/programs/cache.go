package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// CacheDir is where programs are kept between runs and checkouts.
func CacheDir() (string, error) {
	if dir := os.Getenv("ONBOARDING_LAB_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("cannot find a cache directory: %w; set ONBOARDING_LAB_CACHE", err)
	}
	return filepath.Join(dir, "onboarding-lab"), nil
}

// Once makes sure that path exists. If it does not, one process calls create,
// while any others wait. create writes a draft that takes the path's name only
// when it is whole. task is shown as progress.
func Once(ctx context.Context, path, task string, create func(draft string) error) error {
	if exists(path) {
		return nil
	}
	defer showProgress(task)()
	unlock, err := lock(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer unlock()
	if exists(path) {
		return nil
	}
	draft := path + ".draft"
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	if err := create(draft); err != nil {
		return errors.Join(err, os.RemoveAll(draft))
	}
	return os.Rename(draft, path)
}

func lock(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return func() { file.Close() }, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = ctx.Err()
		}
		if err != nil {
			file.Close()
			return nil, fmt.Errorf("cannot lock %s: %w", path, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// showProgress reports a task that takes a while, until stop is called.
func showProgress(task string) (stop func()) {
	done := make(chan struct{})
	go func() {
		start := time.Now()
		for delay := 2 * time.Second; ; delay = 20 * time.Second {
			select {
			case <-done:
				return
			case <-time.After(delay):
				fmt.Fprintf(os.Stderr, "lab: %s (%s)\n", task, time.Since(start).Round(time.Second))
			}
		}
	}()
	return func() { close(done) }
}
