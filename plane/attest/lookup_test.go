package attest_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// expectHost compares a host with YAML, in the field names that users see.
func expectHost(t *testing.T, host attest.Attested, text string) {
	t.Helper()
	type record struct {
		Name     string                 `json:"name"`
		Identity registration.Identity  `json:"identity"`
		Cloud    *onboarding.CloudFacts `json:"cloud"`
	}
	var want record
	if err := yaml.UnmarshalStrict([]byte(text), &want); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, record{host.HostName("g"), host.Identity, host.Cloud}); diff != "" {
		t.Error(diff)
	}
}

// The mocks give a profile a path, list the primary interface second, leave one
// without a security group, and change the case of ids (SPIRE #2825, #5300, #6795, #6807).
func TestWhatIsKnownOfAHost(t *testing.T) {
	vm := cloudmock.VM{
		PrivateIP: "10.0.0.5", PublicIP: "203.0.113.5", Disk: "77", Name: "ledger",
		Role: "books", Tags: map[string]string{"team": "a&b"}, SecurityGroups: []string{"web", "db"},
	}
	const addresses = `[{ip: 10.0.0.5, type: VPC}, {ip: 203.0.113.5, type: INTERNET}]`
	for provider, want := range map[cloudmock.Provider]string{
		cloudmock.AWS: `
name: g-aws-aws-111122223333-us-east-1a-ec2-i-0f00ba4c000000001
identity: {aws: {partition: aws, account: "111122223333", region: us-east-1, zone: us-east-1a, ec2: {instanceId: i-0f00ba4c000000001, iamRole: {name: books}}}}
cloud:
  {lookedUp: true, bootDisk: "77", locality: us-east-1/us-east-1a, addresses: ` + addresses + `,
   aws: {imageId: ami-0abcdef1234567890, roleArn: "arn:aws:iam::111122223333:role/books", tags: {team: a&b},
         securityGroupIds: [sg-6462, sg-776562], securityGroupNames: [db, web]}}`,
		cloudmock.GCP: fmt.Sprintf(`
name: g-gcp-ledger-prod-us-central1-a-gce-9007199254740000001
identity: {gcp: {projectNumber: "%d", projectId: ledger-prod, region: us-central1, zone: us-central1-a,
                 gce: {instanceId: "9007199254740000001", name: ledger, serviceAccount: ledger@shared-accounts.iam.gserviceaccount.com}}}
cloud: {lookedUp: true, bootDisk: "77", locality: us-central1/us-central1-a, addresses: `+addresses+`, gcp: {tags: [db, web], labels: {team: a&b}}}`,
			cloudmock.VM{Account: cloudmock.Project}.ProjectNumber()),
		cloudmock.Azure: `
name: g-azure-` + cloudmock.Subscription + `-compute-02aab8a4-74ef-476e-8182-000000000001
identity: {azure: {subscription: ` + cloudmock.Subscription + `, resourceGroup: ledger-rg, region: eastus,
                   compute: {instanceId: 02aab8a4-74ef-476e-8182-000000000001, name: ledger}}}
cloud:
  {lookedUp: true, bootDisk: "77", locality: eastus/eastus-1, addresses: ` + addresses + `,
   azure: {resourceId: /subscriptions/` + cloudmock.Subscription + `/resourceGroups/Ledger-RG/providers/Microsoft.Compute/virtualMachines/ledger,
           securityGroups: [{resourceGroup: ledger-rg, name: db}, {resourceGroup: ledger-rg, name: web}],
           subnets: [{name: apps, virtualNetwork: {resourceGroup: network-rg, name: shared-vnet}}]}}`,
	} {
		inWorld(t, string(provider), func(t *testing.T, w *world) {
			vm.Provider = provider
			instance := w.Launch(vm)
			host := w.accepts(w.proof(instance))
			expectHost(t, host, want)

			// A re-check has only what the enrollment stored.
			instance.Update(func(vm *cloudmock.VM) { vm.Disk = "78" })
			time.Sleep(time.Minute)
			again, err := w.LookUp(t.Context(), attest.Attested{Kind: host.Kind, Identity: host.Identity, Cloud: host.Cloud})
			if err != nil || again.Cloud.BootDisk != "78" || again.InstanceKey() != host.InstanceKey() {
				t.Errorf("after a re-image: %+v, %v", again.Cloud, err)
			}
		})
	}
}

func TestEveryPartitionAndSovereignCloud(t *testing.T) {
	for want, vm := range map[string]cloudmock.VM{
		"aws/aws/" + cloudmock.RoleAccount:                   {Provider: cloudmock.AWS, Account: cloudmock.RoleAccount, Region: "eu-west-1"},
		"aws/aws-cn/" + cloudmock.SovereignAccount:           {Provider: cloudmock.AWS, Account: cloudmock.SovereignAccount, Region: "cn-north-1"},
		"aws/aws-us-gov/" + cloudmock.SovereignAccount:       {Provider: cloudmock.AWS, Account: cloudmock.SovereignAccount, Region: "us-gov-west-1"},
		"aws/aws-eusc/" + cloudmock.SovereignAccount:         {Provider: cloudmock.AWS, Account: cloudmock.SovereignAccount, Region: "eusc-de-east-1"},
		"azure/" + cloudmock.ChinaSubscription:               {Provider: cloudmock.Azure, Account: cloudmock.ChinaSubscription},
		"azure/" + cloudmock.GovernmentSubscription:          {Provider: cloudmock.Azure, Account: cloudmock.GovernmentSubscription},
		"azure/" + cloudmock.Subscription + "/02aab8a4-74ef": {Provider: cloudmock.Azure, ScaleSet: "ledger", Name: "3"},
	} {
		inWorld(t, want, func(t *testing.T, w *world) {
			vm.Role = "books"
			if host := w.accepts(w.proof(w.Launch(vm))); host.InstanceKey()[:len(want)] != want || !host.Cloud.LookedUp {
				t.Errorf("got %s, %+v", host.InstanceKey(), host.Cloud)
			}
		})
	}
}

func TestARegionWithNoCertificate(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		vm := w.Launch(cloudmock.VM{Provider: cloudmock.AWS, Region: "ap-southeast-42"})
		claimed := vm.VM()
		claimed.Zone, claimed.Image = "ap-southeast-42z", "ami-claimed"
		proof := w.proof(vm)
		proof.GetAws().Document = []byte(w.Stranger().Sign(claimed.AWSDocument()))
		if host := w.accepts(proof); host.Identity.AWS.Zone != vm.VM().Zone || host.Cloud.AWS.ImageID != vm.VM().Image {
			t.Errorf("the document was believed: %+v, %+v", host.Identity.AWS, host.Cloud.AWS)
		}
		w.with(func(c *attest.Config) { c.AWS.LookUp = new(false) }).refusesUnasked(proof, untrusted, "no certificate")
		w.with(func(c *attest.Config) { c.AWS.DocumentOnly = true }).refusesUnasked(proof, untrusted, "no certificate")
	})
}

func TestAPlaneWithNoCredentialsKnowsWhatIsSigned(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		w = w.with(func(c *attest.Config) {
			c.AWS.LookUp, c.GCP.LookUp, c.Azure.LookUp, c.AWS.DocumentOnly = new(false), new(false), new(false), true
		})
		for provider, api := range managementAPI() {
			if host := w.accepts(w.proof(w.launch(provider))); host.Cloud.LookedUp || host.InstanceKey() == "" || w.Calls(api, cloudmock.STS) > 0 {
				t.Errorf("%s: %+v after %d calls", provider, host.Cloud, w.Calls(api, cloudmock.STS))
			}
		}
	})
}

func TestAFailedOrEmptyReplyProvesNothing(t *testing.T) {
	for provider, api := range managementAPI() {
		empty := "{}"
		if provider == cloudmock.AWS {
			empty = "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>"
		}
		for name, fault := range map[string]cloudmock.Fault{
			"empty": cloudmock.Status(http.StatusOK, empty), "no body": cloudmock.Status(http.StatusOK, ""), "HTML": cloudmock.Status(http.StatusOK, "<html>"),
			"denied": cloudmock.Status(http.StatusForbidden, ""), "not found": cloudmock.Status(http.StatusNotFound, ""), "failing": cloudmock.Status(http.StatusBadGateway, ""),
			"hanging": func(_ http.ResponseWriter, r *http.Request) bool {
				<-r.Context().Done()
				return true
			},
		} {
			inWorld(t, string(provider)+" "+name, func(t *testing.T, w *world) {
				proof, start := w.proof(w.launch(provider)), time.Now()
				w.Inject(api, fault)
				for range 5 {
					w.refuses(proof, unavailable, "cannot look up")
				}
				if took := time.Since(start); took > 15*time.Second || w.Calls(api) > 3 {
					t.Errorf("five joins took %s and %d calls", took, w.Calls(api))
				}
				w.Inject(api, nil)
				time.Sleep(10 * time.Second)
				w.accepts(proof)
			})
		}
	}
}

func TestThrottlingIsWaitedOut(t *testing.T) {
	for provider, api := range managementAPI() {
		inWorld(t, string(provider), func(t *testing.T, w *world) {
			proof := w.proof(w.launch(provider))
			until := time.Now().Add(time.Second)
			w.Inject(api, func(reply http.ResponseWriter, r *http.Request) bool {
				return time.Now().Before(until) && cloudmock.Status(http.StatusTooManyRequests, "")(reply, r)
			})
			if !w.accepts(proof).Cloud.LookedUp || time.Now().Before(until) {
				t.Error("the host was not looked up after the pause")
			}
		})
	}
}

func TestAStoppedInstanceIsRefused(t *testing.T) {
	for provider, state := range map[cloudmock.Provider]string{cloudmock.AWS: "stopped", cloudmock.GCP: "terminated"} {
		inWorld(t, string(provider), func(_ *testing.T, w *world) {
			w.refuses(w.proof(w.Launch(cloudmock.VM{Provider: provider, Stopped: true})), expired, "is "+state)
		})
	}
}

func TestAThousandHostsStayInsideTheQuotas(t *testing.T) {
	const hosts = 1000
	// With more, this many timers in one bubble can crash the race detector itself.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for provider, c := range map[cloudmock.Provider]struct {
		callsEach int
		within    time.Duration
	}{
		cloudmock.AWS: {1, 2 * time.Minute}, cloudmock.GCP: {2, 3 * time.Minute}, cloudmock.Azure: {4, 5 * time.Minute},
	} {
		inWorld(t, string(provider), func(t *testing.T, w *world) {
			var proofs []*onboardingv1.Evidence
			for i := range hosts {
				proofs = append(proofs, w.proof(w.Launch(cloudmock.VM{Provider: provider, Name: fmt.Sprintf("vm-%04d", i), Role: fmt.Sprint("role", i%20)})))
			}
			replicas, start := []*world{w, w.with(nil)}, time.Now()
			var joined atomic.Int32
			var booting sync.WaitGroup
			for i, proof := range proofs {
				booting.Go(func() {
					replica, jitter := replicas[i%2], rand.New(rand.NewPCG(1, uint64(i)))
					host, err := replica.Verify(t.Context(), planeName, digest(), proof)
					if err != nil {
						t.Error(err)
						return
					}
					for time.Since(start) < c.within {
						if _, err = replica.LookUp(t.Context(), host); err == nil {
							joined.Add(1)
							return
						}
						time.Sleep(onboardingv1.RefusalOf(err).GetRetryAfter().AsDuration() + time.Duration(1+jitter.IntN(5000))*time.Millisecond)
					}
				})
			}
			booting.Wait()
			api := managementAPI()[provider]
			throttled, shared := w.Throttled(api)+w.Throttled(cloudmock.IAM), w.Calls(cloudmock.IAM, cloudmock.GoogleKeys, cloudmock.GoogleLogin, cloudmock.AzureLogin, cloudmock.Certificates)
			t.Logf("%d hosts joined in %s, with %d calls and %d shared ones; %d were throttled", joined.Load(), time.Since(start).Round(time.Second), w.Calls(api), shared, throttled)
			if joined.Load() != hosts || throttled > 0 || w.Calls(api) != hosts*c.callsEach || shared > 40 {
				t.Fail()
			}
		})
	}
}
