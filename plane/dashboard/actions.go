package dashboard

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll/token"
	"mesh.internal/onboarding/plane/fleet"
	"mesh.internal/onboarding/plane/rollout"
)

// outcome says what an action has done.
type outcome struct {
	Message string `json:"message"`
	// Line is the one to paste on a new host.
	Line string `json:"line,omitempty"`
}

func (s *Server) act(r *http.Request) (done outcome, err error) {
	var form struct{ Reason string }
	if err := json.NewDecoder(r.Body).Decode(&form); err != nil {
		return done, fmt.Errorf("cannot read the form: %w", err)
	}
	verb := onboarding.Verb(r.PathValue("verb"))
	if !slices.Contains([]onboarding.Verb{onboarding.VerbCordon, onboarding.VerbUncordon, onboarding.VerbRestart}, verb) {
		return done, fmt.Errorf("the dashboard cannot %.40s a host; use the command", verb)
	}
	host, err := s.host(r)
	if err != nil {
		return done, err
	}
	var failure error
	err = s.fleet.Act(r.Context(), []fleet.Host{host}, fleet.NewAction(onboarding.Action{Verb: verb, Reason: form.Reason}, 1), func(_ fleet.Host, result onboarding.Result) {
		done.Message = host.FullName() + " " + result.Outcome
		if result.Error != "" {
			failure = errors.New(result.Error)
		}
	})
	return done, errors.Join(err, failure)
}

func (s *Server) steer(r *http.Request) (done outcome, err error) {
	for _, order := range []rollout.Order{rollout.Pause(), rollout.Resume(), rollout.Undo()} {
		if order.Name == r.PathValue("verb") {
			done.Message, err = rollout.Give(r.Context(), s.fleet.Cluster, onboarding.RolloutKind(r.URL.Query().Get("kind")), nameIn(r), order)
			return done, err
		}
	}
	return done, errors.New("a rollout can be paused, resumed or undone")
}

func (s *Server) joinLine(r *http.Request) (done outcome, err error) {
	plane, err := s.fleet.PlaneFor(r.Context(), nameIn(r))
	if err != nil {
		return done, err
	}
	record, text, err := token.Create(r.Context(), s.fleet.Cluster, plane, token.Terms{Group: nameIn(r), TTL: time.Hour, Uses: 1})
	if err != nil {
		return done, err
	}
	done.Message = fmt.Sprintf("Token %s enrolls one host in %s within an hour. On a bare host, run:", record.Name, nameIn(r))
	done.Line, err = token.Line(plane, text)
	return done, err
}
