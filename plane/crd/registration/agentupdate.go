package registration

// AgentUpdates says whether a host takes updates of its agent.
type AgentUpdates string

// The values of AgentUpdates. It is empty for an agent that is too old to know of updates.
const (
	AgentUpdatesOn          AgentUpdates = "On"
	AgentUpdatesOff         AgentUpdates = "Off"
	AgentUpdatesNotOptedIn  AgentUpdates = "NotOptedIn"
	AgentUpdatesNotPackaged AgentUpdates = "NotPackaged"
)

// AgentStatus is how far a host has got with an update of its agent. A change names a rollout's version and attempt.
type AgentStatus struct {
	Updates AgentUpdates `json:"updates,omitempty"`
	// The version of the package that the host runs.
	Version string `json:"version,omitempty"`
	// Whether an update has begun that the host may yet undo.
	OnTrial bool `json:"onTrial,omitempty"`
	// Whether that version came by an update that passed its trial, and not by an install.
	PassedTrial bool `json:"passedTrial,omitempty"`
	// The change that it is ready to install.
	Staged string `json:"staged,omitempty"`
	// The change that the host tried and rolled back.
	Rejected string `json:"rejected,omitempty"`
	// Why it rolled that change back.
	Rejection string `json:"rejection,omitempty"`
	// Why it refuses the change on offer.
	Problem string `json:"problem,omitempty"`
	// What it waits for.
	Waiting string `json:"waiting,omitempty"`
}
