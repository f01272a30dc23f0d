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

	"mesh.internal/onboarding/sidecar/sockets"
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

// table is what the block should hold.
type table struct {
	records []record
	// unmatched are ServiceEntry hosts whose made-up addresses it lacks.
	unmatched []string
}

func fetch(ctx context.Context, options Options) (table, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	// The owner is checked each time, since this goes on while the sidecar is down.
	port := &sockets.Port{Number: options.StatusPort, UID: options.UID, Network: options.Network}
	response, err := port.Get(ctx, "/debug/ndsz")
	if err != nil {
		return table{}, errNoTable
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return table{}, errNoTable
	}
	names, err := parseTable(io.LimitReader(response.Body, maxTable), options)
	if err != nil {
		return table{}, fmt.Errorf("cannot read the sidecar's name table, so the hosts file keeps its last names: %w", err)
	}
	return names, nil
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
func parseTable(text io.Reader, options Options) (table, error) {
	var records []record
	var unmatched []string
	decoder := json.NewDecoder(text)
	err := eachField(decoder, func(field string) error {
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
			taken := options.records(name, entry.IPs)
			if len(taken) == 0 && slices.ContainsFunc(entry.IPs, allocated) && hostName.MatchString(name) && !slices.Contains(options.Spared, name) {
				unmatched = append(unmatched, name)
			}
			records = append(records, taken...)
			if len(records) > maxRecords {
				return fmt.Errorf("it has more than %d addresses; narrow it with the egress hosts of a Sidecar resource", maxRecords)
			}
			return nil
		})
	})
	slices.SortFunc(records, func(a, b record) int { return cmp.Or(strings.Compare(a.name, b.name), a.ip.Compare(b.ip)) })
	return table{slices.Compact(records), unmatched}, err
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
