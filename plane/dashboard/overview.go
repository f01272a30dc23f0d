package dashboard

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/fleet"
	"mesh.internal/onboarding/plane/rollout"
)

// The page gets no more than these, with the worst first, so that its size does not grow with the fleet's.
const maxGroups, maxCells, maxRows, maxTroubled, maxEvents, maxRollouts = 48, 240, 200, 12, 8, 20

// row is a host in a list.
type row struct {
	Name     string      `json:"name"`
	Group    string      `json:"group"`
	State    fleet.State `json:"state"`
	Troubled bool        `json:"troubled"`
	Verdict  string      `json:"verdict"`
	Address  string      `json:"address"`
	Hostname string      `json:"hostname"`
	Sidecar  string      `json:"sidecar"`
}

func groupOf(h *fleet.Host) string { return h.Namespace + "/" + h.Group }

func rowOf(h *fleet.Host) row {
	return row{h.FullName(), groupOf(h), h.State, troubled(h), h.Verdict(), cmp.Or(h.Address, h.LastAddress), h.Hostname, h.SidecarVersion}
}

// troubled reports whether a host needs somebody's attention. One that is out by somebody's choice, or is starting, does not.
func troubled(h *fleet.Host) bool {
	switch h.State {
	case fleet.Serving:
		return h.RejectedConfig != ""
	case fleet.Withdrawn:
		return (&onboardingv1.Health{Reason: h.Reason}).Faulty()
	case fleet.Disconnected:
		return true
	case fleet.Absent:
		return h.Absence == onboarding.AbsenceLost || h.Reason != ""
	default:
		return false
	}
}

// worstFirst returns the hosts in trouble, then the others that do not serve, and then the rest.
func worstFirst(hosts []fleet.Host) []*fleet.Host {
	var ranks [3][]*fleet.Host
	for i := range hosts {
		h, rank := &hosts[i], 2
		if troubled(h) {
			rank = 0
		} else if h.State != fleet.Serving {
			rank = 1
		}
		ranks[rank] = append(ranks[rank], h)
	}
	return slices.Concat(ranks[:]...)
}

type cell struct {
	Name     string      `json:"name"`
	State    fleet.State `json:"state"`
	Troubled bool        `json:"troubled"`
}

// tally counts some hosts.
type tally struct {
	Hosts    int                 `json:"hosts"`
	Troubled int                 `json:"troubled"`
	States   map[fleet.State]int `json:"states"`
	Sidecars map[string]int      `json:"sidecars"`
	Agents   map[string]int      `json:"agents"`
}

func newTally() tally {
	return tally{States: map[fleet.State]int{}, Sidecars: map[string]int{}, Agents: map[string]int{}}
}

func (t *tally) add(h *fleet.Host) {
	// A host chooses what it calls its versions.
	const maxVersions = 8
	count := func(versions map[string]int, version string) {
		if versions[version] == 0 && len(versions) >= maxVersions {
			version = "others"
		}
		versions[version]++
	}
	t.Hosts++
	t.States[h.State]++
	if troubled(h) {
		t.Troubled++
	}
	if h.AgentVersion != "" {
		count(t.Sidecars, h.SidecarVersion)
		count(t.Agents, h.AgentVersion)
	}
}

type group struct {
	tally
	Name  string `json:"name"`
	Cells []cell `json:"cells"`
	// mayBeBraked says that it has a host that the brake could be holding.
	mayBeBraked bool
}

type rolloutRow struct {
	Name    string                 `json:"name"`
	Kind    onboarding.RolloutKind `json:"kind"`
	Version string                 `json:"version"`
	Paused  bool                   `json:"paused"`
	onboarding.RolloutProgress
}

type overview struct {
	tally
	// Namespace is empty for all.
	Namespace string       `json:"namespace"`
	Gaps      string       `json:"gaps"`
	Worst     []row        `json:"worst"`
	Groups    []*group     `json:"groups"`
	AllGroups int          `json:"allGroups"`
	Rollouts  []rolloutRow `json:"rollouts"`
	// Brakes are those in force, and Refused the latest refused joins.
	Brakes  []fleet.GroupEvent `json:"brakes"`
	Refused []fleet.GroupEvent `json:"refused"`
}

func (s *Server) overview(r *http.Request) (overview, error) {
	now, err := s.snapshot(r.Context())
	return summarise(now, s.namespace), err
}

func summarise(now snapshot, namespace string) overview {
	o := overview{tally: newTally(), Namespace: namespace, Worst: []row{}, Groups: []*group{},
		Rollouts: rolloutRows(now.rollouts), Brakes: []fleet.GroupEvent{}, Refused: []fleet.GroupEvent{}}
	if now.gaps != nil {
		o.Gaps = now.gaps.Error()
	}
	groups := map[string]*group{}
	named := func(name string) *group {
		if groups[name] == nil {
			groups[name] = &group{tally: newTally(), Name: name, Cells: []cell{}}
		}
		return groups[name]
	}
	for _, name := range now.groups {
		named(name)
	}
	for _, h := range worstFirst(now.hosts) {
		g := named(groupOf(h))
		o.add(h)
		g.add(h)
		if len(g.Cells) < maxCells {
			g.Cells = append(g.Cells, cell{h.FullName(), h.State, troubled(h)})
		}
		// A host that policy no longer admits is told so in a warning.
		g.mayBeBraked = g.mayBeBraked || h.Healthy && (h.State == fleet.Disconnected || len(h.Warnings) > 0)
		if troubled(h) && len(o.Worst) < maxTroubled {
			o.Worst = append(o.Worst, rowOf(h))
		}
	}
	o.Groups = slices.AppendSeq(o.Groups, maps.Values(groups))
	slices.SortFunc(o.Groups, func(a, b *group) int {
		return cmp.Or(min(b.Troubled, 1)-min(a.Troubled, 1), min(b.Hosts, 1)-min(a.Hosts, 1), strings.Compare(a.Name, b.Name))
	})
	o.AllGroups, o.Groups = len(o.Groups), o.Groups[:min(len(o.Groups), maxGroups)]

	brakeSeen := map[string]bool{}
	for _, event := range slices.Backward(now.events) {
		switch event.Reason {
		case fleet.JoinRefused:
			if len(o.Refused) < maxEvents {
				o.Refused = append(o.Refused, event)
			}
		case "BrakeApplied", "BrakeReleased":
			// A new leader says nothing of a brake that no longer holds.
			if !brakeSeen[event.Group] && event.Reason == "BrakeApplied" && named(event.Group).mayBeBraked && len(o.Brakes) < maxGroups {
				o.Brakes = append(o.Brakes, event)
			}
			brakeSeen[event.Group] = true
		}
	}
	return o
}

// rolloutRows has the complete ones last, which are there to be undone.
func rolloutRows(rollouts []onboarding.Rollout) []rolloutRow {
	open, complete := []rolloutRow{}, []rolloutRow{}
	for _, each := range rollouts {
		spec, kind := each.Settings(), each.RolloutKind()
		target := rollout.Target(kind, cmp.Or(spec.Version, "the control plane's version"))
		shown := rolloutRow{each.GetNamespace() + "/" + each.GetName(), kind, target, spec.Paused, each.Progress().RolloutProgress}
		if shown.Phase == onboarding.RolloutComplete {
			complete = append(complete, shown)
		} else {
			open = append(open, shown)
		}
	}
	open = append(open, complete...)
	return open[:min(len(open), maxRollouts)]
}

type matches struct {
	Total int   `json:"total"`
	Rows  []row `json:"rows"`
}

// search finds the hosts of a group and a state that have every word of a text, in their names, addresses, labels, versions or verdicts.
func (s *Server) search(r *http.Request) (matches, error) {
	now, err := s.snapshot(r.Context())
	query := r.URL.Query()
	words, state, found := strings.Fields(strings.ToLower(query.Get("q"))), query.Get("state"), matches{Rows: []row{}}
	for _, h := range worstFirst(now.hosts) {
		inState := state == "" || state == string(h.State) || state == "troubled" && troubled(h)
		if !inState || query.Has("group") && query.Get("group") != groupOf(h) || !hasWords(h, words) {
			continue
		}
		found.Total++
		if len(found.Rows) < maxRows {
			found.Rows = append(found.Rows, rowOf(h))
		}
	}
	return found, err
}

func hasWords(h *fleet.Host, words []string) bool {
	if len(words) == 0 {
		return true
	}
	known := append(h.OwnLabels(), h.FullName(), groupOf(h), h.Address, h.LastAddress, h.Hostname,
		h.Workload, h.Locality, h.SidecarVersion, h.AgentVersion, string(h.State), h.Verdict())
	text := strings.ToLower(strings.Join(known, " "))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
