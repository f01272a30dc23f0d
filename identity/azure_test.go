package identity_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/lab/cloudmock"
)

func expectAddresses(t *testing.T, source *identity.Source, want string) identity.Host {
	t.Helper()
	host, err := source.Describe(t.Context())
	if err != nil || !strings.HasSuffix(summary(host), "eastus-1 "+want) {
		t.Errorf("got %q, %v; want %q", summary(host), err, want)
	}
	return host
}

func TestAzuresPrimaryInterfaceNeedNotBeListedFirst(t *testing.T) {
	vm := cloudmock.VM{Provider: cloudmock.Azure, PrivateIP: "10.0.0.4", PublicIP: "203.0.113.9", OtherIP: "10.1.0.4"}
	onVM(t, cloudmock.ForTest(t), "", vm, func(t *testing.T, _ *cloudmock.Instance, source *identity.Source) {
		others := expectAddresses(t, source, "VPC=10.0.0.4 INTERNET=203.0.113.9").OtherInterfaces
		if len(others) != 1 || others[0][0].GetIp() != "10.1.0.4" {
			t.Errorf("the other interfaces are %v", others)
		}
	})
}

func TestAzuresLoadBalancerMetadataMayBeAway(t *testing.T) {
	clouds := cloudmock.ForTest(t)
	for message, status := range map[string]int{
		"Load Balancer metadata API isn't available right now. Retry later": 404, "/metadata/loadbalancer isn't currently available": 404,
		"Internal service unavailable. Retry later": 503, "Too many requests": 429,
	} {
		vm := cloudmock.VM{Provider: cloudmock.Azure, PrivateIP: "10.0.0.4", PublicIP: "203.0.113.9"}
		onVM(t, clouds, message, vm, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
			away := func(w http.ResponseWriter, r *http.Request) bool {
				return r.URL.Path == "/metadata/loadbalancer" && cloudmock.Status(status, fmt.Sprintf(`{"error": %q}`, message))(w, r)
			}
			vm.Inject(away)
			expectAddresses(t, source, "VPC=10.0.0.4")
			_, err := sourceOn(t, vm, identity.Config{NeedsPublicAddress: true}).Describe(t.Context())
			expectError(t, err, "loadbalancer", fmt.Sprint(status))

			for _, fault := range []cloudmock.Fault{nil, away} {
				vm.Inject(fault)
				expectAddresses(t, source, "VPC=10.0.0.4 INTERNET=203.0.113.9")
			}
			vm.Inject(nil)
			vm.Update(func(vm *cloudmock.VM) { vm.PublicIP = "" })
			expectAddresses(t, source, "VPC=10.0.0.4")
		})
	}
}

func TestAnAzureDocumentWithAnOldNonceIsAskedForAgain(t *testing.T) {
	const path = "/metadata/attested/document"
	onVM(t, cloudmock.ForTest(t), "", cloudmock.VM{Provider: cloudmock.Azure}, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
		var cached atomic.Bool
		vm.Inject(func(_ http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == path && !cached.Swap(true) {
				r.URL.RawQuery = "api-version=2021-02-01&nonce=earlier"
			}
			return false
		})
		if _, err := source.Evidence(t.Context(), planeName, digest(), 0); err != nil || vm.Requests(path) != 2 {
			t.Errorf("got %v after %d requests", err, vm.Requests(path))
		}
	})
}
