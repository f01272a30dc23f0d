package agent

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"mesh.internal/onboarding/agent/control"
	"mesh.internal/onboarding/agent/lifecycle"
	"mesh.internal/onboarding/agent/state"
	"mesh.internal/onboarding/sidecar/bootfiles"
)

const maxCordons = 64

var holderName = regexp.MustCompile(`^[\w.:@\\-]+$`)

func (s *session) obey(o order) {
	var err error
	switch o.Verb {
	case control.Leave:
		s.leaving = append(s.leaving, o)
		return
	case control.Cordon, control.Uncordon:
		var holders []string
		if holders, err = SetCordon(s.Dir, o.Order); err == nil {
			s.cordons = holders
		}
	default:
		err = fmt.Errorf("the running agent does not know %.40q; restart it", o.Verb)
	}
	s.answers = append(s.answers, func() { o.done <- err })
}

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

// forgetting reports whether the host is about to discard its key.
func (s *session) forgetting() bool {
	return slices.ContainsFunc(s.leaving, func(o order) bool { return !o.KeepIdentity })
}

// finishLeaving erases the state once the host is out.
func (s *session) finishLeaving() {
	if len(s.leaving) == 0 || s.machine.Phase != lifecycle.Out {
		return
	}
	// The state says what is still to be undone, so it stays until that is.
	err := errors.Join(s.sidecar.stopErr, s.network.removeErr)
	if err == nil && s.forgetting() {
		s.plane.farewellLost = s.Identity.Enrolment != nil && !s.facts.Deregistered
		if err = errors.Join(bootfiles.Erase(string(s.Dir)), s.Dir.Erase()); err == nil {
			s.Identity, s.cordons = state.Identity{}, nil
		}
	}
	for _, o := range s.leaving {
		s.answers = append(s.answers, func() { o.done <- err })
	}
	s.left, s.leaving = true, nil
	s.tasks.end(linkTask)
}
