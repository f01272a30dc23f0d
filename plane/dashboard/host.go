package dashboard

import (
	"fmt"
	"io"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"mesh.internal/onboarding/api/diagnosis"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/fleet"
	"mesh.internal/onboarding/terminal"
)

func nameIn(r *http.Request) types.NamespacedName {
	return types.NamespacedName{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
}

func (s *Server) host(r *http.Request) (fleet.Host, error) {
	now, err := s.snapshot(r.Context())
	if err != nil {
		return fleet.Host{}, err
	}
	at := slices.IndexFunc(now.hosts, func(h fleet.Host) bool { return h.Key() == nameIn(r) })
	if at < 0 {
		return fleet.Host{}, fmt.Errorf("%s is not enrolled, or is not in the namespace that this dashboard shows", nameIn(r))
	}
	return now.hosts[at], nil
}

type hostPage struct {
	fleet.Description
	Verdict   string   `json:"verdict"`
	Troubled  bool     `json:"troubled"`
	OwnLabels []string `json:"ownLabels"`
	// Chain is what the cluster knows of the steps, for when the host cannot be asked.
	Chain []diagnosis.Check `json:"chain"`
}

func (s *Server) describe(r *http.Request) (page hostPage, err error) {
	host, err := s.host(r)
	if err != nil {
		return page, err
	}
	page = hostPage{Verdict: host.Verdict(), Troubled: troubled(&host), OwnLabels: append([]string{}, host.OwnLabels()...), Chain: chainOf(host)}
	page.Description, err = s.fleet.Describe(r.Context(), host)
	return page, err
}

func chainOf(h fleet.Host) (chain []diagnosis.Check) {
	step := func(name string, passes bool, good, bad string) {
		check := diagnosis.Check{Name: name, State: "ok", Message: good}
		if slices.ContainsFunc(chain, func(earlier diagnosis.Check) bool { return earlier.State == "broken" }) {
			check.State, check.Message = "skipped", ""
		} else if !passes {
			check.State, check.Message = "broken", bad
		}
		chain = append(chain, check)
	}
	step("admission", h.State != fleet.Evicted && h.Reason != "NotAdmitted", "enrolled by "+h.Identity, h.Verdict())
	step("link", h.ConnectedTo != "", "to replica "+h.ConnectedTo, "the host has no link to the plane")
	step("entry-health", h.Healthy, "healthy", h.Verdict())
	step("configuration", h.RejectedConfig == "", "nothing is rejected", h.RejectedConfig)
	return chain
}

func (s *Server) checks(r *http.Request) (diagnosis.Report, error) {
	host, err := s.host(r)
	if err != nil {
		return diagnosis.Report{}, err
	}
	return s.fleet.Diagnose(r.Context(), host)
}

// logs follows a log until the page hangs up. Why it ended otherwise is its last line.
func (s *Server) logs(w http.ResponseWriter, r *http.Request) {
	const tail = 200
	inspection := onboarding.Inspection{Operation: onboarding.OperationAgentLogs, Follow: true, Tail: new(int32(tail))}
	if r.URL.Query().Get("of") == "sidecar" {
		inspection.Operation = onboarding.OperationSidecarLogs
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	out := terminal.Escaping(flushing{w})
	defer out.Close()
	host, err := s.host(r)
	if err == nil {
		err = s.fleet.Inspect(r.Context(), host, inspection, out)
	}
	if err != nil {
		_, _ = io.WriteString(out, "The log cannot be followed: "+err.Error()+"\n")
	}
}

type flushing struct{ http.ResponseWriter }

func (f flushing) Write(data []byte) (int, error) {
	n, err := f.ResponseWriter.Write(data)
	if err == nil {
		err = http.NewResponseController(f.ResponseWriter).Flush()
	}
	return n, err
}
