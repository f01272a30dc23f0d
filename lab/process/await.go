package process

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"
)

// Patience bounds every wait. It is long because a busy machine must not fail a test.
const Patience = 3 * time.Minute

// Await calls check until it returns nil. When ctx or Patience ends first, the
// error carries check's last answer. ONBOARDING_LAB_PATIENCE sets another limit.
func Await(ctx context.Context, check func(context.Context) error) error {
	patience, err := time.ParseDuration(os.Getenv("ONBOARDING_LAB_PATIENCE"))
	if err != nil {
		patience = Patience
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("gave up after %s", patience))
	defer cancel()
	var last error
	for delay := 10 * time.Millisecond; ; delay = min(delay*3/2, 250*time.Millisecond) {
		err := check(ctx)
		if err == nil {
			return nil
		}
		// An attempt that was cut short says less than the one before.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), last)
		case <-time.After(delay):
		}
	}
}

// Fetch makes a request with no body. Any status but 200 is an error.
func Fetch(ctx context.Context, client *http.Client, method, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s: %s", url, response.Status, body)
	}
	return body, err
}

// Answers is a Spec.Ready that wants 200 from url.
func Answers(client *http.Client, url string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := Fetch(ctx, client, http.MethodGet, url)
		return err
	}
}
