package onboardingv1

import (
	"regexp"
	"time"
)

// The limits of an inspection, which both sides enforce.
const (
	// InspectionWindow pieces of InspectionPiece bytes may be without a receipt. So a reader
	// that stalls stops the inspection, and leaves nothing on the link ahead of a health report.
	InspectionWindow = 4
	InspectionPiece  = 16 << 10

	MaxInspections      = 4
	MaxInspectionOutput = 256 << 20
	MaxInspectionTime   = time.Hour
	MaxLogLines         = 100_000
)

const envoyLevel = `(trace|debug|info|warning|warn|error|critical|off)`

var logLevelPattern = regexp.MustCompile(`^(` + envoyLevel + `|\w{1,40}:` + envoyLevel + `(,\w{1,40}:` + envoyLevel + `){0,15})$`)

// IsLogLevel reports whether text is a level of Envoy's log, or a list of up to 16 of LOGGER:LEVEL.
func IsLogLevel(text string) bool { return logLevelPattern.MatchString(text) }
