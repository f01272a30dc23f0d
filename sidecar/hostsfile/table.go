package hostsfile

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"mesh.internal/onboarding/sidecar/configdump"
)

const (
	fetchTimeout = 30 * time.Second
	maxTable     = 32 << 20
	// maxRecords bounds a file that every look-up on the host reads from the top.
	maxRecords = 10_000
)

var (
	errNoTable = errors.New("the sidecar has no name table yet, so the hosts file may lack the mesh's names; read the sidecar's output, which says why istiod has sent none")
	// hostName leaves out wildcards, and the table's aliases, which end in a dot.
	hostName = regexp.MustCompile(`^[a-z0-9][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)+$`)
)

// record is a line of the block.
type record struct {
	ip netip.Addr
	// alias and short may be empty.
	name, alias, short string
}

func fetch(ctx context.Context, options Options, aliases *configdump.Aliases) ([]record, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/debug/ndsz", options.StatusPort), nil)
	if err != nil {
		return nil, err
	}
	// A bare transport uses no proxy and follows no redirect.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, errNoTable
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, errNoTable
	}
	records, err := parseTable(io.LimitReader(response.Body, maxTable), options)
	if err != nil {
		return nil, fmt.Errorf("cannot read the sidecar's name table, so the hosts file keeps its last names: %w", err)
	}
	return options.withExternalNames(records, aliases.Targets(ctx)), nil
}

// withExternalNames gives each ExternalName Service the addresses of its target, as far as the block has room.
func (o Options) withExternalNames(records []record, targets map[string]string) []record {
	if len(targets) == 0 {
		return records
	}
	addresses := map[string][]netip.Addr{}
	for _, r := range records {
		addresses[r.name] = append(addresses[r.name], r.ip)
	}
	for _, name := range slices.Sorted(maps.Keys(targets)) {
		if ips := addresses[targets[name]]; ips != nil && addresses[name] == nil && len(records)+len(ips) <= maxRecords {
			records = append(records, o.records(name, ips)...)
		}
	}
	return records
}

// parseTable reads {"table": {NAME: {"ips": [...]}}} one name at a time, since a large mesh has many.
func parseTable(text io.Reader, options Options) (records []record, err error) {
	decoder := json.NewDecoder(text)
	err = eachField(decoder, func(field string) error {
		if field != "table" {
			return decoder.Decode(new(json.RawMessage))
		}
		return eachField(decoder, func(name string) error {
			var entry struct {
				IPs []netip.Addr `json:"ips"`
			}
			if err := decoder.Decode(&entry); err != nil {
				return err
			}
			if records = append(records, options.records(name, entry.IPs)...); len(records) > maxRecords {
				return fmt.Errorf("it has more than %d addresses; narrow it with the egress hosts of a Sidecar resource", maxRecords)
			}
			return nil
		})
	})
	slices.SortFunc(records, func(a, b record) int { return cmp.Or(strings.Compare(a.name, b.name), a.ip.Compare(b.ip)) })
	return slices.Compact(records), err
}

func eachField(decoder *json.Decoder, read func(name string) error) error {
	if token, err := decoder.Token(); err != nil || token != json.Delim('{') {
		return errors.New("it is not a JSON object")
	}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string)
		if err := read(name); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}

// records takes only names that cannot mean anything outside the mesh. Service
// "example" of namespace "com" must not become example.com unless the group
// asks, and a ServiceEntry for a public name must not tie that name to the sidecar.
func (o Options) records(name string, ips []netip.Addr) (records []record) {
	within := func(domain string) bool { return strings.HasSuffix("."+name, "."+domain) }
	alias, short := "", ""
	switch {
	case len(name) > 253 || !hostName.MatchString(name):
		return nil
	case within("svc." + o.ClusterDomain):
		alias = strings.TrimSuffix(name, "."+o.ClusterDomain)
		if o.ShortNames {
			short = strings.TrimSuffix(alias, ".svc")
		}
	case !within("svc.clusterset.local") && !slices.ContainsFunc(o.ExtraDomains, within):
		return nil
	}
	if o.Explicit {
		ips = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 2})}
	}
	for _, ip := range ips {
		// A zone is free text.
		if ip.IsValid() && ip.Zone() == "" {
			records = append(records, record{ip, name, alias, short})
		}
	}
	return records
}
