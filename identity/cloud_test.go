package identity_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/lab/cloudmock"
)

const (
	planeName = "plane.test"
	// service is only a name: every connection to it is made in memory.
	service = "metadata.test"
)

func digest() onboardingv1.Digest {
	return onboardingv1.NewDigest(planeName, []byte("nonce"), []byte("key"))
}

func providers() []cloudmock.Provider {
	return []cloudmock.Provider{cloudmock.AWS, cloudmock.GCP, cloudmock.Azure}
}

func newSource(t *testing.T, config identity.Config) *identity.Source {
	t.Helper()
	source, err := identity.New(config)
	if err != nil {
		t.Fatal(err)
	}
	return source
}

func sourceOn(t *testing.T, vm *cloudmock.Instance, config identity.Config) *identity.Source {
	t.Helper()
	config.Kind, config.Endpoint, config.Dial = identity.Kind(vm.VM().Provider), "http://"+service, vm.Dial
	return newSource(t, config)
}

// onVM runs a subtest on a VM, under a clock that jumps whenever all are waiting.
func onVM(t *testing.T, clouds *cloudmock.Clouds, name string, vm cloudmock.VM, test func(*testing.T, *cloudmock.Instance, *identity.Source)) {
	t.Run(string(vm.Provider)+" "+name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			instance := clouds.Launch(vm)
			defer instance.Close()
			test(t, instance, sourceOn(t, instance, identity.Config{}))
		})
	})
}

func summary(host identity.Host) string {
	text := host.InstanceID + " " + host.Locality
	for _, address := range host.Addresses {
		text += fmt.Sprintf(" %s=%s", strings.TrimPrefix(address.GetType().String(), "TYPE_"), address.GetIp())
	}
	return text
}

func expectError(t *testing.T, err error, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestDescribe(t *testing.T) {
	clouds := cloudmock.ForTest(t)
	for provider, locality := range map[cloudmock.Provider]string{
		cloudmock.AWS: "us-east-1/us-east-1a", cloudmock.GCP: "us-central1/us-central1-a", cloudmock.Azure: "eastus/eastus-1",
	} {
		for public, want := range map[string]string{"": "", "203.0.113.9": " INTERNET=203.0.113.9"} {
			onVM(t, clouds, public, cloudmock.VM{Provider: provider, PrivateIP: "10.1.2.3", PublicIP: public}, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
				host, err := source.Describe(t.Context())
				if want := vm.VM().ID + " " + locality + " VPC=10.1.2.3" + want; summary(host) != want || err != nil {
					t.Errorf("got %q, %v; want %q", summary(host), err, want)
				}
			})
		}
		onVM(t, clouds, "bad address", cloudmock.VM{Provider: provider, PrivateIP: "10.1.2"}, func(t *testing.T, _ *cloudmock.Instance, source *identity.Source) {
			_, err := source.Describe(t.Context())
			expectError(t, err, service, `"10.1.2" is not an IP address`)
		})
	}
}

func TestABrokenMetadataServiceIsNamedInBoundedTime(t *testing.T) {
	clouds := cloudmock.ForTest(t)
	for name, c := range map[string]struct {
		fault cloudmock.Fault
		want  string
	}{
		"hangs": {func(_ http.ResponseWriter, r *http.Request) bool {
			<-r.Context().Done()
			return true
		}, "exceeded"},
		"stalls in its reply": {func(w http.ResponseWriter, r *http.Request) bool {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			return true
		}, "exceeded"},
		"throttles":    {cloudmock.Status(http.StatusTooManyRequests, ""), "429"},
		"fails":        {cloudmock.Status(http.StatusServiceUnavailable, strings.Repeat("x", 9000)), "503"},
		"returns HTML": {cloudmock.Status(http.StatusOK, "\n<!DOCTYPE html><p>Sign in"), "HTML"},
		"floods":       {cloudmock.Status(http.StatusOK, strings.Repeat("x", 1<<20)), "longer than"},
		"redirects": {func(w http.ResponseWriter, r *http.Request) bool {
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
			return true
		}, "302"},
	} {
		for _, provider := range providers() {
			onVM(t, clouds, name, cloudmock.VM{Provider: provider}, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
				vm.Inject(c.fault)
				for _, ask := range []func() error{
					func() error { _, err := source.Describe(t.Context()); return err },
					func() error { _, err := source.Evidence(t.Context(), planeName, digest(), 0); return err },
				} {
					start, before := time.Now(), vm.Requests("")
					err := ask()
					expectError(t, err, "metadata service at "+service, c.want)
					if took, requests := time.Since(start), vm.Requests("")-before; took > 20*time.Second || requests > 25 || len(fmt.Sprint(err)) > 700 {
						t.Errorf("it took %s and %d requests to say %v", took, requests, err)
					}
				}
				if vm.Requests("/elsewhere") > 0 {
					t.Error("a redirect was followed")
				}
				vm.Inject(nil)
				if _, err := source.Evidence(t.Context(), planeName, digest(), 0); err != nil {
					t.Errorf("once the service is well again: %v", err)
				}
			})
		}
	}
}

func TestPassingFaultsAreRetried(t *testing.T) {
	clouds := cloudmock.ForTest(t)
	for provider, statuses := range map[cloudmock.Provider][]int{
		cloudmock.AWS: {429, 503}, cloudmock.GCP: {429, 503}, cloudmock.Azure: {404, 410, 429, 500},
	} {
		for _, status := range statuses {
			onVM(t, clouds, fmt.Sprint(status), cloudmock.VM{Provider: provider}, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
				var count atomic.Int32
				vm.Inject(func(w http.ResponseWriter, r *http.Request) bool {
					return count.Add(1) <= 2 && cloudmock.Status(status, "")(w, r)
				})
				if _, err := source.Evidence(t.Context(), planeName, digest(), 0); err != nil {
					t.Error(err)
				}
			})
		}
	}
}

func TestEC2SessionsAreRenewedAndNeverSkipped(t *testing.T) {
	clouds, aws := cloudmock.ForTest(t), cloudmock.VM{Provider: cloudmock.AWS}
	onVM(t, clouds, "renewed", aws, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
		for i, lapse := range []func(){func() {}, vm.EndSessions, func() { time.Sleep(7 * time.Hour) }} {
			lapse()
			if _, err := source.Describe(t.Context()); err != nil || vm.Requests("/latest/api/token") != i+1 {
				t.Errorf("step %d: %v, after %d sessions", i, err, vm.Requests("/latest/api/token"))
			}
		}
	})
	// On each of these the SDK would fall back to version 1.
	for _, status := range []int{403, 404, 405} {
		onVM(t, clouds, fmt.Sprint(status), aws, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
			vm.Inject(func(w http.ResponseWriter, r *http.Request) bool {
				if r.Method == http.MethodPut {
					w.WriteHeader(status)
				} else {
					t.Errorf("%s was asked for with no session", r.URL)
					_, _ = io.WriteString(w, "i-1")
				}
				return true
			})
			_, err := source.Describe(t.Context())
			expectError(t, err, "hop limit")
		})
	}
}

func TestAzureLeavesRoomForTheVMsOtherProcesses(t *testing.T) {
	clouds := cloudmock.ForTest(t)
	onVM(t, clouds, "", cloudmock.VM{Provider: cloudmock.Azure}, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
		start := time.Now()
		go func() { _, _ = source.AwaitTermination(t.Context()) }()
		for range 30 {
			if _, err := source.Evidence(t.Context(), planeName, digest(), 0); err != nil {
				t.Fatal(err)
			}
		}
		if rate := float64(vm.Requests("")) / time.Since(start).Seconds(); rate > 2.5 || clouds.Throttled(cloudmock.AzureMetadata) > 0 {
			t.Errorf("%.1f requests a second, of which %d were throttled", rate, clouds.Throttled(cloudmock.AzureMetadata))
		}
	})
}

func TestAGoogleVMWithNoServiceAccountIsTold(t *testing.T) {
	onVM(t, cloudmock.ForTest(t), "", cloudmock.VM{Provider: cloudmock.GCP, NoServiceAccount: true}, func(t *testing.T, _ *cloudmock.Instance, source *identity.Source) {
		_, err := source.Evidence(t.Context(), planeName, digest(), 0)
		expectError(t, err, "no service account", "attach one")
	})
	for _, status := range []int{http.StatusBadRequest, http.StatusForbidden} {
		onVM(t, cloudmock.ForTest(t), http.StatusText(status), cloudmock.VM{Provider: cloudmock.GCP}, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
			vm.Inject(cloudmock.Status(status, `{"error": "invalid_request"}`))
			_, err := source.Evidence(t.Context(), planeName, digest(), 0)
			expectError(t, err, "invalid_request", "has a service account")
		})
	}
}

func TestMetadataGoesToItsEndpointAndThroughNoProxy(t *testing.T) {
	t.Setenv("HTTP_PROXY", "http://proxy.test:3128")
	t.Setenv("NO_PROXY", "")
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://environment.test")
	t.Setenv("GCE_METADATA_HOST", "environment.test")
	clouds := cloudmock.ForTest(t)
	for _, c := range []struct {
		provider       cloudmock.Provider
		endpoint, want string
	}{
		{cloudmock.AWS, "http://" + service, service}, {cloudmock.AWS, "", "environment.test"},
		{cloudmock.GCP, "http://" + service, service}, {cloudmock.GCP, "", "environment.test"},
		{cloudmock.Azure, "http://" + service + "/", service},
	} {
		vm := clouds.Launch(cloudmock.VM{Provider: c.provider})
		source := newSource(t, identity.Config{Kind: identity.Kind(c.provider), Endpoint: c.endpoint, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			if address != c.want+":80" {
				t.Errorf("%+v dialled %s", c, address)
			}
			return vm.Dial(ctx, network, address)
		}})
		if _, err := source.Describe(t.Context()); err != nil {
			t.Error(err)
		}
	}
	_, err := identity.New(identity.Config{Kind: identity.KindAzure, Endpoint: service})
	expectError(t, err, "is not a URL")
}
