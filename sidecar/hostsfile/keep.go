// Package hostsfile keeps the cluster's service names in one block of the
// hosts file. The resolver is left alone, so no other name depends on the mesh.
package hostsfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"mesh.internal/onboarding/sidecar/configdump"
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
	// ShortNames adds NAME.NAMESPACE for each Service.
	ShortNames bool
	// Explicit points every name at 127.0.0.2, where a Sidecar resource binds egress.
	Explicit bool
	// ClusterDomain is cluster.local if empty.
	ClusterDomain string
	// ExtraDomains are other domains whose names belong to the mesh.
	ExtraDomains []string
}

// Environment returns the variables that make a sidecar fetch the name table.
// They also start its DNS server, which the host does not use. Sidecars that
// share a network namespace differ in status port, so each gets its own address.
func Environment(statusPort uint16) map[string]string {
	address := "127.0.0.1:15053"
	if statusPort != defaultStatusPort {
		address = fmt.Sprintf("127.53.%d.%d:15053", statusPort>>8, statusPort&0xff)
	}
	return map[string]string{"ISTIO_META_DNS_CAPTURE": "true", "DNS_PROXY_ADDR": address}
}

// Keep follows the sidecar's name table until ctx ends, and leaves the block in
// place. While the sidecar is down the last names stay. It reports the first
// outcome and each change, nil meaning that the block is current.
func Keep(ctx context.Context, options Options, report func(error)) {
	options.ClusterDomain = cmp.Or(options.ClusterDomain, "cluster.local")
	var names []record
	known, last, began := false, "", time.Now()
	aliases := &configdump.Aliases{Admin: configdump.Admin(options.AdminPort), Suffix: ".svc." + options.ClusterDomain}
	for interval := firstInterval; ; {
		start := time.Now()
		fetched, err := fetch(ctx, options, aliases)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			names, known = fetched, true
		} else if errors.Is(err, errNoTable) && (known || time.Since(began) < firstTimeout) {
			err = nil
		}
		if known {
			// Also with the old names, in case other software rewrote the file.
			err = errors.Join(err, update(options.Path, names))
		}
		if known || err != nil {
			interval = min(max(100*time.Since(start), minInterval), maxInterval)
			if outcome := fmt.Sprint(err); outcome != last {
				last = outcome
				report(err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}

// Remove takes the block out, and leaves the rest as it was.
func Remove(path string) error { return update(path, nil) }
