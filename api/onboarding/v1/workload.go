package onboardingv1

import (
	"fmt"
	"regexp"
)

// The limits of a host that has several workloads.
const (
	MaxWorkloads = 16
	// MaxForwards is how many of the host's ports one workload can have.
	MaxForwards = 64
)

// A name becomes part of a Unix account's, which has at most 32 characters.
var workloadName = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,18}[a-z0-9])?$`)

// CheckWorkloadName says why text cannot name a workload.
func CheckWorkloadName(text string) error {
	if !workloadName.MatchString(text) {
		return fmt.Errorf("%.40q cannot name a workload; use up to 20 lower-case letters, digits and '-', and start with a letter", text)
	}
	return nil
}
