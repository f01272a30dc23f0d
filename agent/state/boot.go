package state

import (
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"mesh.internal/onboarding/agent/config"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/sidecar/bootfiles"
	"mesh.internal/onboarding/sidecar/capture"
)

const (
	bootFile      = "boot.json"
	damagedSuffix = ".damaged"
)

// Boot is all that the agent needs to run the sidecar without the plane.
type Boot struct {
	Group config.Group `json:"group"`
	Sidecars
	// Offered is the generation that the host has yet to move to. Storing it shows that the disk works, before the sidecar is stopped.
	Offered string `json:"offered,omitempty"`
	// Tokens holds the mesh token of each service account in use.
	Tokens map[string]Token `json:"tokens,omitempty"`
	// Captured says that firewall rules may be in place, and HostsFile where a block of names may be.
	Captured  bool   `json:"captured,omitempty"`
	HostsFile string `json:"hostsFile,omitempty"`
	Ports     Ports  `json:"ports,omitzero"`
}

// Ports is what capture remembers of the inbound ports. It outlasts the boot
// config, which an eviction erases. Its lists are replaced, and never changed.
type Ports struct {
	// Routed are captured because the mesh routes to them, or once did.
	Routed []uint16 `json:"routed,omitempty"`
	// Captured is what the rules last covered, and Closed those of its ports that stay closed while no sidecar runs.
	Captured capture.Closure `json:"captured,omitzero"`
	Closed   []uint16        `json:"closed,omitempty"`
}

// Closure returns what keeps the closed ports closed.
func (p Ports) Closure() capture.Closure {
	return capture.Closure{Ports: p.Closed, ExemptInterfaces: p.Captured.ExemptInterfaces}
}

// Sidecars is the sidecar in use, and how far a change to it has got. What its
// pointers lead to is never changed.
type Sidecars struct {
	// Active is nil until the host has a boot config and the sidecar that it names.
	Active *Deployment `json:"active,omitempty"`
	// Previous is what ran before the last change.
	Previous *Deployment `json:"previous,omitempty"`
	// Trial is set while that change may yet be undone.
	Trial *Trial `json:"trial,omitempty"`
	// Rejected is the generation that the host undid, and Problem why.
	Rejected string `json:"rejected,omitempty"`
	Problem  string `json:"problem,omitempty"`
	// Waiting holds only an injection, which the active generation gets when its sidecar next starts.
	Waiting *Config `json:"waiting,omitempty"`
	// Swap is set while a new sidecar starts beside the active one.
	Swap *Swap `json:"swap,omitempty"`
	// Draining are the sidecars that take no new connections, oldest first.
	Draining []Drain `json:"draining,omitempty"`
}

// Deployment is a boot config as this host runs it.
type Deployment struct {
	Config  Config          `json:"config"`
	Version string          `json:"version"`
	Local   bootfiles.Local `json:"local"`
	Place   Place           `json:"place,omitzero"`
}

// Sidecar returns the settings of a deployment, which may be nil.
func (d *Deployment) Sidecar() *onboardingv1.Sidecar {
	if d == nil {
		return nil
	}
	return d.Config.GetSidecar()
}

// Injection returns the injector's settings of a deployment. Either may be nil.
func (d *Deployment) Injection() *onboardingv1.Injection {
	if d == nil {
		return nil
	}
	return d.Config.GetInjection()
}

// Config is a boot config that is stored as its protocol's JSON.
type Config struct{ *onboardingv1.BootConfig }

// MarshalJSON implements json.Marshaler.
func (c Config) MarshalJSON() ([]byte, error) { return protojson.Marshal(c.BootConfig) }

// UnmarshalJSON implements json.Unmarshaler.
func (c *Config) UnmarshalJSON(data []byte) error {
	c.BootConfig = new(onboardingv1.BootConfig)
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, c.BootConfig)
}

// Trial is the terms on which a change stays.
type Trial struct {
	ReadyTimeout time.Duration `json:"readyTimeout"`
	Soak         time.Duration `json:"soak"`
	// NeedsProbe says that the probe passed before the change, and so must after it.
	NeedsProbe bool `json:"needsProbe,omitempty"`
	// Unproven says that no host has served on the change, so that the trial lasts until this one does.
	Unproven bool `json:"unproven,omitempty"`
	// OwnChange names a change of this host alone. It is empty for one of the whole group.
	OwnChange string `json:"ownChange,omitempty"`
}

// Token is a mesh token.
type Token struct {
	Value      string    `json:"value"`
	ExpiresAt  time.Time `json:"expiresAt"`
	AccountUID string    `json:"accountUid"`
}

// Boot returns the stored boot state, which is empty if there is none.
func (d Dir) Boot() (Boot, error) {
	boot, _, err := read[Boot](d, bootFile)
	if !boot.whole() {
		return Boot{}, d.damaged(bootFile)
	}
	return boot, err
}

func (s Sidecars) whole() bool {
	switch {
	case s.Active != nil && !s.Active.whole(), s.Previous != nil && !s.Previous.whole():
	case s.Waiting != nil && bootfiles.CheckInjection(s.Waiting.GetInjection()) != nil:
	case s.Trial != nil && (s.Active == nil || s.Previous == nil):
	case s.Swap != nil && (s.Active == nil || s.Next() == nil || !s.Swap.Outcome.whole()):
	default:
		return !slices.ContainsFunc(s.Draining, func(d Drain) bool { return d.Sidecar == nil || !d.Sidecar.whole() })
	}
	return false
}

func (d *Deployment) whole() bool {
	return d.Place.Slot < bootfiles.Slots && bootfiles.Check(d.Config.BootConfig) == nil
}

// SaveBoot stores the boot state.
func (d Dir) SaveBoot(boot Boot) error { return write(d, bootFile, boot) }

// OpenPorts stores that no port is to be closed. A boot state that cannot be read closes none.
func (d Dir) OpenPorts() error {
	if boot, err := d.Boot(); err == nil && len(boot.Ports.Closed) > 0 {
		boot.Ports = Ports{Routed: boot.Ports.Routed}
		return d.SaveBoot(boot)
	}
	return nil
}

// SetBootAside keeps a damaged boot state under another name. The plane can send all of it again.
func (d Dir) SetBootAside() error {
	return os.Rename(d.path(bootFile), d.path(bootFile+damagedSuffix))
}

// BootSetAside returns the file that SetBootAside left, if it is still there.
func (d Dir) BootSetAside() (path string, found bool) {
	path = d.path(bootFile + damagedSuffix)
	_, err := os.Stat(path)
	return path, err == nil
}
