package chaos

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"mesh.internal/onboarding/lab"
)

// Result is what a run counted.
type Result struct {
	Faults map[Kind]int
	// Long counts the faults that outlasted --lost-after, and Overlapping those that struck together with another.
	Long, Overlapping int
	// Inbound counts the calls to the servers, and Outbound every host's calls to a server outside the mesh.
	Inbound, Outbound lab.Tally
	// Harmful describes each step during which requests failed.
	Harmful []string
	// Checks counts the times that the records were found to be exactly those of the live hosts.
	Checks int
	// Disturbed counts the times that a live host's entry was written during a round.
	Disturbed int
	// Swaps counts the sidecars that took over from another.
	Swaps int
	Took  time.Duration
}

// Clean returns an error if a request failed.
func (r Result) Clean() error { return errors.Join(r.Inbound.Clean(), r.Outbound.Clean()) }

func (r Result) String() string {
	var text strings.Builder
	total := 0
	for _, kind := range (Options{Changes: r.Swaps > 0}).Kinds() {
		total += r.Faults[kind]
		fmt.Fprintf(&text, "%4d  %s\n", r.Faults[kind], kind)
	}
	fmt.Fprintf(&text, "%d faults in %s: %d longer than --lost-after, %d together with another\n", total, r.Took.Round(time.Second), r.Long, r.Overlapping)
	fmt.Fprintf(&text, "%d of %d requests to the hosts failed\n", len(r.Inbound.Failures), r.Inbound.Calls)
	fmt.Fprintf(&text, "%d of %d requests from the hosts failed\n", len(r.Outbound.Failures), r.Outbound.Calls)
	for _, step := range r.Harmful {
		fmt.Fprintf(&text, "      %s\n", step)
	}
	fmt.Fprintf(&text, "%d sidecars took over from another\n", r.Swaps)
	fmt.Fprintf(&text, "%d checks found the registrations and entries to be exactly those of the live hosts\n", r.Checks)
	fmt.Fprintf(&text, "%d times a live host's entry was written during a round of faults", r.Disturbed)
	return text.String()
}
