// Package hostsfile keeps the cluster's service names in one block of the
// hosts file. The resolver is left alone, so no other name depends on the mesh.
package hostsfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mesh.internal/onboarding/backoff"
	"mesh.internal/onboarding/sidecar/configdump"
	"mesh.internal/onboarding/sidecar/netns"
)

const (
	// firstInterval paces the wait for a starting sidecar's first table.
	firstInterval = 250 * time.Millisecond
	// firstTimeout is how long an application may be kept waiting for that table.
	firstTimeout = 30 * time.Second
	// A large table is fetched less often, so that polling takes about 1% of a processor.
	minInterval, maxInterval = 5 * time.Second, 30 * time.Second

	defaultStatusPort = 15020
)

// Options says which names to keep, and where.
type Options struct {
	Path string
	// StatusPort is where the sidecar serves its name table.
	StatusPort uint16
	// AdminPort is where Envoy serves its routes, which alone know ExternalName Services.
	AdminPort uint16
	// UID is the sidecar's account. No other is believed.
	UID uint32
	// Network is where the sidecar runs.
	Network netns.Namespace
	// ShortNames adds NAME.NAMESPACE for each Service.
	ShortNames bool
	// Explicit points every name at 127.0.0.2, where a Sidecar resource binds egress.
	Explicit bool
	// ClusterDomain is cluster.local if empty.
	ClusterDomain string
	// ExtraDomains are other domains whose names belong to the mesh.
	ExtraDomains []string
	// Allocated adds every ServiceEntry host for which istiod has made up an address, as DNS capture does for a pod.
	Allocated bool
	// Spared are the names that the agent needs to run the sidecar, which must not depend on it.
	Spared []string
	// Protective keeps Envoy from resolving a name to a made-up address, and leaves out a name that leads to another Service.
	Protective bool
}

// Environment returns the variables that make a sidecar fetch the name table.
// They also start its DNS server, which the host does not use. Sidecars that
// share a network namespace differ in status port, so each gets its own address.
// Without allocate, istiod matches ServiceEntries as it does for a pod with no DNS capture.
func Environment(statusPort uint16, allocate bool) map[string]string {
	address := "127.0.0.1:15053"
	if statusPort != defaultStatusPort {
		address = fmt.Sprintf("127.53.%d.%d:15053", statusPort>>8, statusPort&0xff)
	}
	env := map[string]string{"ISTIO_META_DNS_CAPTURE": "true", "DNS_PROXY_ADDR": address}
	if !allocate {
		// pilot-agent reads the first variable, and istiod the metadata, which this one overrides.
		env["ISTIO_METAJSON_DNS"] = `{"DNS_CAPTURE":"false"}`
	}
	return env
}

// Keep follows the sidecar's name table until ctx ends, and leaves the block in
// place. While the sidecar is down the last names stay. It reports the first
// outcome and each change. A nil error means that the block is current.
func Keep(ctx context.Context, options Options, report func(warnings []string, err error)) {
	options.ClusterDomain = cmp.Or(options.ClusterDomain, "cluster.local")
	var names []record
	var warnings []string
	known, last, began := false, "", time.Now()
	aliases := &configdump.Aliases{Admin: configdump.NewAdmin(options.AdminPort, options.UID, options.Network), Suffix: ".svc." + options.ClusterDomain}
	shared := &configdump.SharedPorts{Admin: aliases.Admin}
	for interval := firstInterval; ; {
		start := time.Now()
		fetched, err := fetch(ctx, options)
		if err == nil {
			names, warnings = options.complete(ctx, fetched, aliases, shared)
		}
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			known = true
		} else if errors.Is(err, errNoTable) && (known || time.Since(began) < firstTimeout) {
			err = nil
		}
		if known {
			// Also with the old names, in case other software rewrote the file.
			err = errors.Join(err, update(options.Path, names))
		}
		if known || err != nil {
			interval = min(max(100*time.Since(start), minInterval), maxInterval)
			if outcome := fmt.Sprint(warnings, err); outcome != last {
				last = outcome
				report(warnings, err)
			}
		}
		if !backoff.Sleep(ctx, interval) {
			return
		}
	}
}

// complete corrects a table by what Envoy alone knows.
func (o Options) complete(ctx context.Context, names table, aliases *configdump.Aliases, shared *configdump.SharedPorts) ([]record, []string) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	records, sharing := names.records, ""
	if o.Explicit {
		// An Envoy that does not answer carries no call, and the last list stands.
		shadowed, _ := shared.Shadowed(ctx)
		records, sharing = o.withoutShadowed(records, shadowed)
	}
	warnings := slices.DeleteFunc([]string{sharing, o.unmatchedWarning(names.unmatched)}, func(w string) bool { return w == "" })
	return o.withExternalNames(records, aliases.Targets(ctx)), warnings
}

// Remove takes the block out, and leaves the rest as it was.
func Remove(path string) error { return update(path, nil) }
