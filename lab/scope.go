package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
)

// Run gives a program that is not a test a T. It returns the failures of
// script, once script and its clean-ups have run.
func Run(ctx context.Context, script func(T)) error {
	scriptCtx, cancel := context.WithCancel(ctx)
	s := &scope{ctx: scriptCtx, outer: ctx}
	// Fatalf ends its goroutine, as in a test.
	var running sync.WaitGroup
	running.Go(func() { script(s) })
	running.Wait()
	cancel()
	for _, cleanup := range slices.Backward(s.cleanups) {
		running.Go(cleanup)
		running.Wait()
	}
	return s.failures
}

type scope struct {
	ctx, outer context.Context

	mu       sync.Mutex
	cleanups []func()
	failures error
}

func (s *scope) Helper()                  {}
func (s *scope) Context() context.Context { return s.ctx }

func (s *scope) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

// Failed is false after an interruption, for which nobody wants the logs.
func (s *scope) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failures != nil && s.outer.Err() == nil
}

func (s *scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *scope) Errorf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures = errors.Join(s.failures, fmt.Errorf(format, args...))
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}
