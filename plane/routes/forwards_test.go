package routes

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestRoutesToAWorkloadWhosePortHasMoved(t *testing.T) {
	service := func(ports string) client.Object { return aService(t, "selector: {app: web}, ports: ["+ports+"]") }
	entry := aServiceEntry(t, "workloadSelector: {labels: {app: web}}, ports: [{name: http, number: 80}]")
	for name, c := range map[string]struct {
		routes            Routes
		forwards, warning string
	}{
		"by the port's name":        {routesOf(service("{name: http, port: 80, targetPort: 8080}")), "18080>8080", ""},
		"by a named targetPort":     {routesOf(service("{name: web, port: 80, targetPort: http}")), "18080>8080", ""},
		"a port with no name":       {routesOf(service("{port: 8080}")), "18080>8080", `name that port of the Service "http"`},
		"the host's own number":     {routesOf(service("{port: 18080}")), "18080>8080", "which does not lead to that port of this workload"},
		"one that the group lacks":  {routesOf(service("{name: admin, port: 9090}")), "18080>8080 9090>9090", ""},
		"a name that nobody has":    {routesOf(service("{name: web, port: 80, targetPort: web}")), "18080>8080", "none of its Services' ports"},
		"a ServiceEntry alone":      {routesOf(entry), "18080>8080", "only ServiceEntry web reaches port 8080"},
		"that one beside a Service": {routesOf(entry, service("{name: http, port: 8080}")), "18080>8080", ""},
	} {
		forwards, warnings := c.routes.Forwards(webEntry().Spec.GetPorts(), map[string]uint32{"http": 18080})
		var pairs []string
		for _, forward := range forwards {
			pairs = append(pairs, fmt.Sprintf("%d>%d", forward.GetHostPort(), forward.GetPort()))
		}
		if got := strings.Join(warnings, "\n"); strings.Join(pairs, " ") != c.forwards || !strings.Contains(got, c.warning) || (got == "") != (c.warning == "") {
			t.Errorf("%s gives %v and warns %q", name, pairs, got)
		}
	}
}
