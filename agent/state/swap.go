package state

import (
	"time"

	"mesh.internal/onboarding/sidecar/bootfiles"
)

// Place keeps a sidecar's files and ports apart from those of the others that
// run at the same time. The zero value is that of a sidecar that started alone.
type Place struct {
	Slot       uint8  `json:"slot"`
	StatusPort uint16 `json:"statusPort"`
	AdminPort  uint16 `json:"adminPort"`
}

// At returns the deployment in another place.
func (d *Deployment) At(place Place) *Deployment {
	moved := *d
	moved.Place = place
	return &moved
}

// Slot returns the slot of a deployment, which may be nil.
func (d *Deployment) Slot() uint8 {
	if d == nil {
		return 0
	}
	return d.Place.Slot
}

// Placed returns the host's settings, with the ports on which this sidecar really listens.
func (d *Deployment) Placed() bootfiles.Local {
	local := d.Local
	if d.Place.Slot != 0 {
		local.StatusPort, local.AdminPort = d.Place.StatusPort, d.Place.AdminPort
	}
	return local
}

// Swap is a change whose sidecar has yet to take over.
type Swap struct {
	// Outcome is what the host will have then.
	Outcome Sidecars `json:"outcome"`
	// OwnChange names a change of this host alone.
	OwnChange string `json:"ownChange,omitempty"`
	// Required says that the active sidecar cannot stay, as in an undo.
	Required bool `json:"required,omitempty"`
}

// Drain is a sidecar that only finishes the connections that it has.
type Drain struct {
	Sidecar *Deployment `json:"sidecar"`
	Since   time.Time   `json:"since"`
	// Closed says that its listeners are.
	Closed bool `json:"closed,omitempty"`
	// Policy is the digest of the inbound policy when it was replaced, as another revision of Istio writes that.
	Policy string `json:"policy,omitempty"`
	// Outdated is when the mesh's inbound policy was found to differ from its own.
	Outdated time.Time `json:"outdated,omitzero"`
	// Ending says that it is being stopped.
	Ending bool `json:"ending,omitempty"`
}

// Next returns the sidecar that is starting beside the active one, or nil.
func (s Sidecars) Next() *Deployment {
	if s.Swap == nil {
		return nil
	}
	return s.Swap.Outcome.Active
}

// Running returns every sidecar that may have a process.
func (s Sidecars) Running() (all []*Deployment) {
	for _, deployment := range []*Deployment{s.Active, s.Next()} {
		if deployment != nil {
			all = append(all, deployment)
		}
	}
	for _, drain := range s.Draining {
		all = append(all, drain.Sidecar)
	}
	return all
}
