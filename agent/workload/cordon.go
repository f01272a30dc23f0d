package workload

import (
	"fmt"
	"regexp"
	"slices"

	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/state"
)

const maxCordons = 64

var holderName = regexp.MustCompile(`^[\w.:@\\-]+$`)

// Cordon obeys an order to cordon or uncordon.
func (w *Workload) Cordon(order control.Order) error {
	holders, err := SetCordon(w.options.Dir, order)
	if err == nil {
		w.cordons = holders
	}
	return err
}

// ForgetCordons drops the cordons of a workload whose stored state has been erased.
func (w *Workload) ForgetCordons() { w.cordons = nil }

// SetCordon stores an order to cordon or uncordon in a directory that the caller has locked, and returns the holders.
func SetCordon(dir state.Dir, o control.Order) ([]string, error) {
	if len(o.Holder) > 128 || !holderName.MatchString(o.Holder) {
		return nil, fmt.Errorf("%.140q cannot hold a cordon; name a holder with up to 128 letters, digits, '-', '_' and '.'", o.Holder)
	}
	holders, err := dir.Cordons()
	switch at := slices.Index(holders, o.Holder); {
	case err != nil, (at >= 0) == (o.Verb == control.Cordon):
		return holders, err
	case at >= 0:
		holders = slices.Delete(holders, at, at+1)
	case len(holders) >= maxCordons:
		return nil, fmt.Errorf("the host has %d cordons already; lift one", len(holders))
	default:
		holders = append(holders, o.Holder)
	}
	return holders, dir.SaveCordons(holders)
}
