package podcluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/report"
)

// Load is a steady stream of HTTP calls from a workload. It ends with the workload.
type Load struct {
	from *Workload
	file string
}

// StartLoad makes up to 50 calls a second to a host:port, each on a new connection.
func (w *Workload) StartLoad(address string) Load {
	w.mesh.t.Helper()
	l := Load{from: w, file: "/tmp/load-" + w.Workload + address}
	w.Run(fmt.Sprintf("touch %[2]s; setsid --fork app load %[1]s >%[2]s 2>&1 </dev/null", address, l.file))
	return l
}

// Tally returns the counts so far.
func (l Load) Tally() (tally lab.Tally) {
	m := l.from.mesh
	m.t.Helper()
	// The last line may be half written.
	for line := range strings.Lines(l.from.Run("head --lines -1 " + l.file)) {
		var attempt report.Attempt
		m.Check(json.Unmarshal([]byte(line), &attempt))
		var failure error
		if attempt.Error != "" {
			failure = errors.New(attempt.Error)
		}
		tally.Count(attempt.Time, attempt.Call, failure)
	}
	return tally
}

// AwaitCalls waits until n more calls have been made.
func (l Load) AwaitCalls(n int) {
	l.from.mesh.t.Helper()
	l.from.Run(fmt.Sprintf("want=$(($(wc -l <%[1]s) + %[2]d)); until [ $(wc -l <%[1]s) -gt $want ]; do sleep 0.2; done", l.file, n))
}
