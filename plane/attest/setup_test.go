package attest_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/plane/attest"
	"mesh.internal/onboarding/plane/crd/registration"
)

// These are about how the plane reaches each cloud: its credentials, endpoints, permissions and quotas.

func TestAPrivateIAMEndpointServesEveryRegion(t *testing.T) {
	inWorld(t, "", func(_ *testing.T, w *world) {
		w = w.with(func(c *attest.Config) { c.AWS.Endpoints.IAM = w.URL })
		w.accepts(w.proof(w.Launch(cloudmock.VM{Provider: cloudmock.AWS, Region: "eu-west-1", Role: "books"})))
	})
}

func TestARoleIsAssumedInThePlanesOwnRegion(t *testing.T) {
	for own, want := range map[string]string{"eu-west-1": "eu-west-1", "": "us-east-1", "cn-north-1": "us-east-1"} {
		t.Setenv("AWS_REGION", own)
		t.Setenv("AWS_DEFAULT_REGION", "")
		inWorld(t, own, func(t *testing.T, w *world) {
			var assumed []string
			w.Inject(cloudmock.STS, func(_ http.ResponseWriter, r *http.Request) bool {
				if r.Header.Get("X-Onboarding-Challenge") == "" {
					assumed = append(assumed, r.Host)
				}
				return false
			})
			for _, region := range []string{cloudmock.OptInRegion, "us-east-1"} {
				w.accepts(w.proof(w.Launch(cloudmock.VM{Provider: cloudmock.AWS, Account: cloudmock.RoleAccount, Region: region, Role: "books"})))
			}
			if !slices.Equal(assumed, []string{"sts." + want + ".amazonaws.com"}) {
				t.Errorf("the role was assumed at %v", assumed)
			}
		})
	}
}

func TestAWebIdentityUsesThePlanesEndpointAndRoots(t *testing.T) {
	clouds := cloudmock.ForTest(t)
	proof := newWorld(t, clouds, nil).proof(clouds.Launch(cloudmock.VM{Provider: cloudmock.AWS}))
	// A client that the SDK builds for itself ignores every override of its endpoint, so no name may resolve.
	usual := net.DefaultResolver
	defer func() { net.DefaultResolver = usual }()
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the test looks up no names")
	}}
	for name, value := range map[string]string{
		"HTTPS_PROXY": "", "https_proxy": "", "AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "", "AWS_PROFILE": "", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_REGION": "us-east-1", "AWS_WEB_IDENTITY_TOKEN_FILE": clouds.WebIdentityFile(), "AWS_ROLE_ARN": "arn:aws:iam::" + cloudmock.Account + ":role/plane",
	} {
		t.Setenv(name, value)
	}
	w := newWorld(t, clouds, func(c *attest.Config) {
		c.Transport, c.AWS.Accounts[0].CredentialsFile = nil, ""
		c.AWS.Endpoints = attest.AWSEndpoints{STS: clouds.URL, EC2: clouds.URL, IAM: clouds.URL}
	})
	w.accepts(proof)
}

func TestAKeyFileWorksInASovereignUniverse(t *testing.T) {
	inWorld(t, "", func(_ *testing.T, w *world) {
		w = w.with(func(c *attest.Config) { c.GCP.CredentialsFile = w.SovereignKeyFile() })
		w.accepts(w.proof(w.launch(cloudmock.GCP)))
	})
}

func TestEveryAddressOfAHostIsKnown(t *testing.T) {
	page, err := os.ReadFile("../../docs/identity/azure.md")
	programs.Check(t, err)
	documented := regexp.MustCompile(`Microsoft\.[\w/]+/read`).FindAllString(string(page), -1)
	for name, vm := range map[string]cloudmock.VM{
		"aws": {Provider: cloudmock.AWS}, "gcp": {Provider: cloudmock.GCP, ExternalIPv6: "2001:db8::5"}, "azure": {Provider: cloudmock.Azure},
		"member":          {Provider: cloudmock.Azure, ScaleSet: "pool", Name: "3"},
		"member in China": {Provider: cloudmock.Azure, Account: cloudmock.ChinaSubscription, ScaleSet: "pool", Name: "3"},
	} {
		inWorld(t, name, func(t *testing.T, w *world) {
			w.GrantAzure(documented...)
			vm.PrivateIP, vm.PublicIP, vm.OtherIP, vm.OtherPublicIP = "10.9.0.5", "203.0.113.5", "10.1.0.5", "198.51.100.5"
			want := []registration.Address{{IP: vm.PrivateIP, Type: "VPC"}, {IP: vm.PublicIP, Type: "INTERNET"}, {IP: vm.OtherIP, Type: "VPC"}}
			if vm.ExternalIPv6 != "" {
				want = append(want, registration.Address{IP: vm.ExternalIPv6, Type: "VPC"})
			}
			want = append(want, registration.Address{IP: vm.OtherPublicIP, Type: "INTERNET"})
			if got := w.accepts(w.proof(w.Launch(vm))).Cloud; !slices.Equal(got.Addresses, want) || got.BootDisk == "" {
				t.Errorf("got %v and the disk %q, want %v", got.Addresses, got.BootDisk, want)
			}
		})
	}
	inWorld(t, "with no right to public addresses", func(_ *testing.T, w *world) {
		w.GrantAzure("Microsoft.Compute/virtualMachines/read", "Microsoft.Network/networkInterfaces/read")
		w.accepts(w.proof(w.Launch(cloudmock.VM{Provider: cloudmock.Azure, PublicIP: "203.0.113.5"})))
	})
}

func TestAzuresIntermediatesOutlastTheirServer(t *testing.T) {
	down := cloudmock.Status(http.StatusServiceUnavailable, "")
	inWorld(t, "the second place", func(_ *testing.T, w *world) {
		w.Inject(cloudmock.Certificates, func(reply http.ResponseWriter, r *http.Request) bool {
			return r.Host == "www.microsoft.com" && down(reply, r)
		})
		w.accepts(w.proof(w.launch(cloudmock.Azure)))
	})
	inWorld(t, "a wrong copy", func(t *testing.T, w *world) {
		public, private, _ := ed25519.GenerateKey(nil)
		selfSigned, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
		if err != nil {
			t.Fatal(err)
		}
		wrong := cloudmock.Status(http.StatusOK, string(selfSigned))
		w.Inject(cloudmock.Certificates, wrong)
		w.refuses(w.proof(w.launch(cloudmock.Azure)), forged, "does not chain")
		w.Inject(cloudmock.Certificates, nil)
		time.Sleep(11 * time.Minute)
		w.accepts(w.proof(w.launch(cloudmock.Azure)))
		w.Inject(cloudmock.Certificates, wrong)
		time.Sleep(25 * time.Hour)
		w.accepts(w.proof(w.launch(cloudmock.Azure)))
	})
	inWorld(t, "a stranger's copy", func(_ *testing.T, w *world) {
		const stranger = "99999999-9999-9999-9999-999999999999"
		w.refuses(w.proof(w.Launch(cloudmock.VM{Provider: cloudmock.Azure, Account: stranger})), untrusted, stranger)
		w.Inject(cloudmock.Certificates, down)
		time.Sleep(11 * time.Minute)
		w.refuses(w.proof(w.launch(cloudmock.Azure)), unavailable, "cannot fetch the issuer")
	})
	inWorld(t, "the old copy", func(_ *testing.T, w *world) {
		w.accepts(w.proof(w.launch(cloudmock.Azure)))
		w.Inject(cloudmock.Certificates, down)
		time.Sleep(25 * time.Hour)
		w.accepts(w.proof(w.launch(cloudmock.Azure)))
	})
}

func TestRetryAfterIsObeyed(t *testing.T) {
	for provider, api := range managementAPI() {
		inWorld(t, string(provider), func(t *testing.T, w *world) {
			proofs, start := []*onboardingv1.Evidence{w.proof(w.launch(provider)), w.proof(w.launch(provider))}, time.Now()
			w.Inject(api, func(reply http.ResponseWriter, r *http.Request) bool {
				reply.Header().Set("Retry-After", "30")
				return cloudmock.Status(http.StatusTooManyRequests, "")(reply, r)
			})
			for _, proof := range proofs {
				_, err := w.join(proof)
				if wait := onboardingv1.RefusalOf(err).GetRetryAfter().AsDuration(); wait+time.Since(start) < 30*time.Second || wait > 30*time.Second || w.Calls(api) != 1 {
					t.Errorf("after %d calls: %v, and a wait of %s", w.Calls(api), err, wait)
				}
			}
			w.Inject(api, nil)
			time.Sleep(30 * time.Second)
			w.accepts(proofs[0])
		})
	}
}

func TestAzuresOtherCloudsHaveALowerQuota(t *testing.T) {
	inWorld(t, "", func(t *testing.T, w *world) {
		var proofs []*onboardingv1.Evidence
		for i := range 150 {
			proofs = append(proofs, w.proof(w.Launch(cloudmock.VM{Provider: cloudmock.Azure, Account: cloudmock.GovernmentSubscription, Name: fmt.Sprintf("vm-%03d", i)})))
		}
		var hosts []attest.Attested
		for _, proof := range proofs {
			host, err := w.Verify(t.Context(), planeName, digest(), proof)
			programs.Check(t, err)
			hosts = append(hosts, host)
		}
		for _, host := range hosts {
			_, err := w.LookUp(t.Context(), host)
			programs.Check(t, err)
		}
		if throttled := w.Throttled(cloudmock.ARM); throttled > 0 {
			t.Errorf("%d calls were throttled", throttled)
		}
	})
}
