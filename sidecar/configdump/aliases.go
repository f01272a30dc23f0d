package configdump

import (
	"context"
	"strings"
)

// Aliases finds ExternalName Services. istiod leaves them out of the name
// table, and lists each among the domains of its target's HTTP routes.
type Aliases struct {
	Admin Admin
	// Suffix is what the full name of a Service ends in.
	Suffix string

	targets map[string]string
	version string
	// confirmed says that the routes were read twice at that version. They arrive after the listeners.
	confirmed bool
}

// Targets returns the name that each alias stands for. While Envoy does not answer it returns the last ones.
func (a *Aliases) Targets(ctx context.Context) map[string]string {
	version, err := a.Admin.version(ctx)
	if err != nil || version == a.version && a.confirmed {
		return a.targets
	}
	type routes struct {
		Config struct {
			Hosts []struct {
				Name    string   `json:"name"`
				Domains []string `json:"domains"`
			} `json:"virtual_hosts"`
		} `json:"route_config"`
	}
	targets := map[string]string{}
	err = eachResource(ctx, a.Admin, "resource=dynamic_route_configs", func(r routes) {
		for _, host := range r.Config.Hosts {
			target, _, _ := strings.Cut(host.Name, ":")
			for _, domain := range host.Domains {
				if domain != target && strings.HasSuffix(domain, a.Suffix) && !strings.HasPrefix(domain, "*") {
					targets[domain] = target
				}
			}
		}
	})
	if err == nil {
		a.targets, a.version, a.confirmed = targets, version, version == a.version
	}
	return a.targets
}
