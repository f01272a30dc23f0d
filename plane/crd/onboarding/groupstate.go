package onboarding

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// GroupState is what the plane remembers of the changes to one WorkloadGroup.
// It outlasts the group's registrations, which go at every stop. Only the plane
// writes it, in its own namespace. It has no status, so that a backup restores all of it.
// +kubebuilder:object:root=true
// +kubebuilder:printcolumn:name="Group Namespace",type=string,JSONPath=`.spec.namespace`
// +kubebuilder:printcolumn:name="Group",type=string,JSONPath=`.spec.group`
// +kubebuilder:printcolumn:name="Turns",type=string,JSONPath=`.spec.turns[*].host`
// +kubebuilder:printcolumn:name="Halted",type=string,JSONPath=`.spec.halt.message`
type GroupState struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec GroupStateSpec `json:"spec"`
}

// GroupStateList is a list of group states.
// +kubebuilder:object:root=true
type GroupStateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []GroupState `json:"items"`
}

// GroupStateSpec is the state of a group's changes.
type GroupStateSpec struct {
	// The namespace of the WorkloadGroup.
	Namespace string `json:"namespace"`
	// The name of the WorkloadGroup.
	Group string `json:"group"`
	// The hosts that may make a change now. Since they are in one object, no two replicas can spend the same budget.
	// +listType=map
	// +listMapKey=host
	Turns []Turn `json:"turns,omitempty"`
	// Why a change has stopped.
	Halt Halt `json:"halt,omitempty,omitzero"`
	// Why no host gets a turn for the group's present settings, if none does.
	Stopped string `json:"stopped,omitempty"`
	// The last generation that every host ran and served on.
	Completed string `json:"completed,omitempty"`
	// What new hosts get until the group's present settings are proven.
	Proven ProvenSettings `json:"proven,omitempty,omitzero"`
	// The state of the updates of the group's agents.
	Agents AgentChanges `json:"agents,omitempty,omitzero"`
}

// AgentChanges is the state of a group's agent rollout.
type AgentChanges struct {
	// The hosts that may update their agent now.
	// +listType=map
	// +listMapKey=host
	Turns []Turn `json:"turns,omitempty"`
	// Why the rollout has stopped.
	Halt Halt `json:"halt,omitempty,omitzero"`
	// The last change that every host ran and served on.
	Completed string `json:"completed,omitempty"`
}

// TurnKind says what a turn is for.
type TurnKind string

// The values of TurnKind.
const (
	// TurnGeneration is for the group's new version or settings.
	TurnGeneration TurnKind = "Generation"
	// TurnOwnChange is for a change that a host asks to make: its labels, its local settings or its probe.
	TurnOwnChange TurnKind = "OwnChange"
	// TurnCordon is for one host of a bulk cordon.
	TurnCordon TurnKind = "Cordon"
)

// Turn lets one host make one change.
type Turn struct {
	// The host's name.
	Host string `json:"host"`
	// What the turn is for: Generation, OwnChange or Cordon.
	Kind TurnKind `json:"kind"`
	// The generation, or the host's name for its own change. For a cordon, it is the generation whose turn the cordon has interrupted, if any.
	Change string `json:"change,omitempty"`
	// The version and attempt of the rollout, if the change has a new version.
	Release string `json:"release,omitempty"`
	// No other host serves on the generation yet.
	Unproven bool `json:"unproven,omitempty"`
	// The host does not serve on an unproven generation, while others serve without it.
	OthersServe bool `json:"othersServe,omitempty"`
	// The group cannot spare the host, so its new sidecar must start beside the old one.
	OverlapOnly bool `json:"overlapOnly,omitempty"`
}

// Halt stops a change until an operator makes another, or raises the rollout's attempt.
type Halt struct {
	// The generation of the group's settings that failed.
	Generation string `json:"generation,omitempty"`
	// The version and attempt of the rollout, if the change had a new version. An edit of the group then does not lift the halt.
	Release string `json:"release,omitempty"`
	// Which host failed, and why.
	Message string `json:"message,omitempty"`
	// When the change halted.
	Since metav1.Time `json:"since,omitempty,omitzero"`
}

// ProvenSettings are the last settings of a group that a host has served on.
type ProvenSettings struct {
	// The UID of the group that had these settings. They do not apply to a new group of the same name.
	GroupUID string `json:"groupUID,omitempty"`
	// The group and the mesh's settings, as JSON.
	Inputs string `json:"inputs,omitempty"`
}

// TurnOf returns a host's turn, or the zero value.
func (s *GroupStateSpec) TurnOf(host string) Turn { return turnOf(s.Turns, host) }

// TurnOf returns a host's turn, or the zero value.
func (a *AgentChanges) TurnOf(host string) Turn { return turnOf(a.Turns, host) }

func turnOf(turns []Turn, host string) Turn {
	for _, turn := range turns {
		if turn.Host == host {
			return turn
		}
	}
	return Turn{}
}
