package compat

import (
	"flag"

	"mesh.internal/onboarding/lab/promised"
)

// checkout is the root of the source tree, as a test of this package sees it.
const checkout = "../.."

var (
	update = flag.Bool("update", false, promised.UpdateUsage)
	record = flag.Bool("record", false, "run the release, and keep what it stores in testdata")
)
