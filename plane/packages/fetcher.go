package packages

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/backoff"
)

const (
	// maxFetches are under way at once, and maxPending are under way, queued or
	// waiting to be tried again. Hosts name versions, so both need a limit.
	maxFetches, maxPending = 2, 32
	fetchTimeout           = 15 * time.Minute
	minRetry, maxRetry     = 2 * time.Second, 2 * time.Minute
)

// source is a package that is elsewhere. It must be comparable.
type source interface {
	// String completes "cannot fetch", and holds no secret.
	fmt.Stringer
	// fetch puts the package in the cache, unless it is there.
	fetch(ctx context.Context, into *cache) (*onboardingv1.Package, error)
}

// fetcher fetches packages in the background, for as long as they are asked for.
type fetcher struct {
	cache *cache
	log   *slog.Logger
	queue chan source

	mu sync.Mutex
	// A package stays known after the cache drops it, until a host wants its bytes.
	known   map[source]*onboardingv1.Package
	pending map[source]*attempt
}

type attempt struct {
	err error
	// asked says that the package was asked for since the last failure.
	asked bool
}

func newFetcher(store *cache, log *slog.Logger) *fetcher {
	return &fetcher{
		cache: store, log: log, queue: make(chan source, maxPending),
		known: map[source]*onboardingv1.Package{}, pending: map[source]*attempt{},
	}
}

// get returns a package that has been fetched, or else why it has not.
func (f *fetcher) get(from source) (*onboardingv1.Package, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if pkg := f.known[from]; pkg != nil {
		return pkg, nil
	}
	return nil, f.ask(from)
}

// again fetches a package that the cache does not hold.
func (f *fetcher) again(from source) {
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = f.ask(from) // The next get reports it.
}

func (f *fetcher) ask(from source) error {
	if f.pending[from] == nil {
		if len(f.pending) == maxPending {
			return fmt.Errorf("cannot fetch %s yet: the plane is already trying to fetch %d others", from, maxPending)
		}
		f.pending[from] = &attempt{err: fmt.Errorf("%s %s", onboardingv1.StillFetching, from)}
		f.queue <- from
	}
	f.pending[from].asked = true
	return f.pending[from].err
}

func (f *fetcher) run(ctx context.Context, changed func()) {
	defer f.cache.close()
	var tasks sync.WaitGroup
	defer tasks.Wait()
	slots := make(chan struct{}, maxFetches)
	for {
		select {
		case <-ctx.Done():
			return
		case from := <-f.queue:
			tasks.Go(func() { f.pursue(ctx, from, slots, changed) })
		}
	}
}

// pursue tries until it has the package. Each failure is announced as a change,
// so whoever still wants the package asks again; if nobody does, it gives up.
func (f *fetcher) pursue(ctx context.Context, from source, slots chan struct{}, changed func()) {
	for retries := 0; ; retries++ {
		slots <- struct{}{}
		bounded, cancel := context.WithTimeout(ctx, fetchTimeout)
		pkg, err := from.fetch(bounded, f.cache)
		cancel()
		<-slots
		if ctx.Err() != nil {
			return
		}
		f.record(from, pkg, err)
		changed()
		if err == nil {
			return
		}
		if !backoff.Sleep(ctx, backoff.Delay(retries, minRetry, maxRetry)) {
			return
		}
		if f.abandon(from) {
			return
		}
	}
}

func (f *fetcher) record(from source, pkg *onboardingv1.Package, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		f.log.Info("fetched a sidecar", "source", from.String(), "sha256", pkg.GetSha256(), "bytes", pkg.GetSize())
		f.known[from] = pkg
		delete(f.pending, from)
		return
	}
	// A server's words can be long, and run over many lines.
	err = fmt.Errorf("cannot fetch %s: %.600s", from, strings.Join(strings.Fields(err.Error()), " "))
	if err.Error() != f.pending[from].err.Error() {
		f.log.Warn("a sidecar is not available", "error", err)
	}
	delete(f.known, from)
	f.pending[from] = &attempt{err: err}
}

func (f *fetcher) abandon(from source) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pending[from].asked {
		return false
	}
	delete(f.pending, from)
	return true
}
