package admit

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"mesh.internal/onboarding/plane/crd/externalworkload"
)

// Each field has a value that the host of its cloud has, and one that it lacks.
func selectorValues() map[string]map[string][2]string {
	return map[string]map[string][2]string{
		"aws": {
			"iamRole": {"ledger", "x"}, "securityGroupName": {"web", "x"}, "securityGroupId": {"sg-1", "x"},
			"imageId": {"ami-1", "x"}, "instanceId": {"i-1", "x"}, "zone": {"eu-west-1a", "x"},
			"region": {"eu-west-1", "x"}, "tag": {"{key: Team}", "{key: Team, value: x}"},
		},
		"gcp": {
			"serviceAccount": {"vm@shop.example", "x"}, "name": {"vm-1", "x"}, "tag": {"web", "x"},
			"projectId": {"shop", "x"}, "zone": {"us-east1-b", "x"}, "label": {"{key: team, value: pay}", "{key: x}"},
		},
		"azure": {
			"subscriptionId": {subscription, "x"}, "securityGroup": {"web", "x"}, "virtualNetwork": {"hub", "spoke"},
			"subnet": {"front", "back"}, "name": {"vm-1", "x"}, "resourceGroup": {"net", "apps"},
		},
	}
}

// allowed is the schema's rule on which fields an entry needs.
func allowed(cloud string, entry map[string]string) bool {
	if cloud != "azure" {
		return len(entry) > 0
	}
	named := entry["securityGroup"]+entry["virtualNetwork"]+entry["subnet"]+entry["name"] != ""
	return (named && entry["resourceGroup"] != "" || !named && entry["subscriptionId"] != "") &&
		(entry["subnet"] == "" || entry["virtualNetwork"] != "")
}

func TestAddingAFieldNeverAdmitsMore(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, cloud := range []string{"aws", "gcp", "azure"} {
		values, full := selectorValues()[cloud], hostOf(t, cloud)
		decide := func(entry map[string]string, host Host) Decision {
			var fields []string
			for field, value := range entry {
				fields = append(fields, field+": "+value)
			}
			selector := parse[externalworkload.IdentitySelector](t, cloud+": [{"+strings.Join(fields, ", ")+"}]")
			return Compile(externalSources(selector), trustAll).Decide(host)
		}
		narrowed := 0
		for range 300 {
			fields := slices.Sorted(maps.Keys(values))
			random.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
			entry, before := map[string]string{}, Decision{Admitted: true}
			for _, field := range fields {
				entry[field] = values[field][random.IntN(4)/3]
				if !allowed(cloud, entry) {
					continue
				}
				after, signed := decide(entry, full), decide(entry, signedOnly(full))
				if after.Admitted && !before.Admitted {
					t.Fatalf("adding %s made %v admit the host", field, entry)
				}
				if !signed.Undecided && signed.Admitted != after.Admitted {
					t.Fatalf("%v: the cloud's API reversed a decided verdict: %+v, then %+v", entry, signed, after)
				}
				if before.Rule != "" && before.Admitted && !after.Admitted {
					narrowed++
				}
				before = after
			}
		}
		if narrowed < 50 {
			t.Errorf("%s: only %d entries went from admitting to refusing, which tests little", cloud, narrowed)
		}
	}
}
