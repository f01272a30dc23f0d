package lab

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"mesh.internal/onboarding/lab/process"
)

// Metric returns the sum of the series that start with a prefix, among those that base serves at /metrics.
func Metric(ctx context.Context, base, prefix string) (float64, error) {
	body, err := process.Fetch(ctx, http.DefaultClient, http.MethodGet, base+"/metrics")
	if err != nil {
		return 0, err
	}
	sum, found := 0.0, false
	for line := range strings.Lines(string(body)) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			value, _ := strconv.ParseFloat(fields[len(fields)-1], 64)
			sum, found = sum+value, true
		}
	}
	if !found {
		return 0, fmt.Errorf("%s exports no %s", base, prefix)
	}
	return sum, nil
}
