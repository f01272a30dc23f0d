package workload

import (
	"fmt"
	"maps"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"mesh.internal/onboarding/agent/state"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/api/roots"
	"mesh.internal/onboarding/sidecar/bootfiles"
)

// maxTokens covers the accounts of the sidecar in use, the one before and the one on offer.
const maxTokens = 4

// offer is what the plane has sent since the agent started.
type offer struct {
	// config is the last whole boot config that was good, and err says why a later one was not.
	config *onboardingv1.BootConfig
	err    error
	// roots and revoked also come without a sidecar.
	roots, revoked []byte
	// freshTokens are the accounts whose tokens have come, and so are good whatever the clock says.
	freshTokens map[string]bool
}

// TakeOffer takes a boot config from the plane, and keeps the last good one if this one is not.
func (w *Workload) TakeOffer(config *onboardingv1.BootConfig) { w.offer.err = w.takeOffer(config) }

func (w *Workload) takeOffer(config *onboardingv1.BootConfig) error {
	if _, err := roots.Parse(config.GetMeshRoots()); err != nil {
		return fmt.Errorf("its mesh roots cannot be read: %w", err)
	}
	w.offer.roots, w.offer.revoked = config.GetMeshRoots(), config.GetRevocationList()
	if config.GetSidecar() == nil {
		return nil
	}
	// Going by way of the stored form drops a newer plane's fields, which would look like a change after each restart.
	known := new(onboardingv1.BootConfig)
	text, err := protojson.Marshal(config)
	if err == nil {
		err = protojson.Unmarshal(text, known)
	}
	if err == nil {
		err = bootfiles.Check(known)
	}
	if err == nil {
		_, err = w.captureRules(known)
	}
	if err == nil {
		w.offer.config = known
	}
	return err
}

// DropOffer forgets what a plane sent before it barred the host.
func (w *Workload) DropOffer() { w.offer.config, w.offer.freshTokens = nil, nil }

// TakeToken takes a mesh token from the plane, and drops those that no sidecar will need.
func (w *Workload) TakeToken(token *onboardingv1.MeshToken) {
	account, tokens := token.GetServiceAccount(), map[string]state.Token{}
	maps.Copy(tokens, w.boot.Tokens)
	tokens[account] = state.Token{Value: token.GetValue(), ExpiresAt: token.GetExpiresAt().AsTime(), AccountUID: token.GetAccountUid()}
	maps.DeleteFunc(tokens, func(name string, held state.Token) bool {
		inUse := name == account || name == w.boot.Active.Sidecar().GetServiceAccount() || name == w.boot.Previous.Sidecar().GetServiceAccount()
		return !inUse && (len(tokens) > maxTokens || held.ExpiresAt.Before(time.Now()))
	})
	if w.offer.freshTokens == nil {
		w.offer.freshTokens = map[string]bool{}
	}
	w.boot.Tokens, w.offer.freshTokens[account] = tokens, true
}

func (w *Workload) hasCredential() bool {
	account := w.boot.Active.Sidecar().GetServiceAccount()
	return w.sidecar.State().Certified || w.offer.freshTokens[account] || w.boot.Tokens[account].ExpiresAt.After(time.Now())
}

// pendingGeneration returns the generation on offer, if the host would have to restart its sidecar for it.
func (w *Workload) pendingGeneration() string {
	active, offered := w.machine.Sidecars.Active, w.offer.config.GetSidecar().GetGeneration()
	if active == nil || offered == active.Sidecar().GetGeneration() {
		return ""
	}
	return offered
}

// Packages are the sidecar packages that a workload needs on the disk. A nil one is the sidecar that a package manager installed.
type Packages struct {
	InUse, Before, Offered *onboardingv1.Package
	// NeedsInUse and NeedsOffered say whether to get them.
	NeedsInUse, NeedsOffered bool
	// OffersEnvoy says that the sidecar on offer would start Envoy.
	OffersEnvoy bool
	// Unchanging says that no change is under way, so that any other package may be removed.
	Unchanging bool
}

// Packages returns what the workload needs now.
func (w *Workload) Packages() Packages {
	facts, active := w.facts(), w.boot.Active
	offered, wanted := w.machine.Wanted(facts)
	if next := w.boot.Next(); next != nil {
		offered, wanted = next.Sidecar().GetPackage(), true
	}
	inUse := active.Sidecar().GetPackage()
	return Packages{
		InUse: inUse, Before: w.boot.Previous.Sidecar().GetPackage(), Offered: offered,
		NeedsInUse: active != nil, NeedsOffered: wanted && (active == nil || offered.GetSha256() != inUse.GetSha256()),
		OffersEnvoy: facts.Offer.GetSidecar().GetMode() != onboardingv1.Mode_MODE_PROXYLESS,
		Unchanging:  facts.Offer != nil && facts.Run.Ready() && w.boot.Trial == nil && w.boot.Swap == nil && w.machine.Staged == "",
	}
}
