// Package diagnosis is the report of a host's `doctor`, as it travels to an operator's command.
package diagnosis

// Report is the JSON of `doctor --json`, in both programs.
type Report struct {
	// Healthy says that the host serves and that no step is broken.
	Healthy bool   `json:"healthy"`
	Verdict string `json:"verdict"`
	// Check, Fix and Docs belong to the step at fault.
	Check    string   `json:"check,omitempty"`
	Fix      string   `json:"fix,omitempty"`
	Docs     string   `json:"docs,omitempty"`
	Checks   []Check  `json:"checks"`
	Warnings []string `json:"warnings"`
	// Paths says how traffic flows in each direction.
	Paths []string `json:"paths"`
}

// Check is one step between a bare host and a serving one.
type Check struct {
	Name string `json:"name"`
	// State is ok, waiting, broken or skipped.
	State   string `json:"state"`
	Message string `json:"message,omitempty"`
	Fix     string `json:"fix,omitempty"`
}
