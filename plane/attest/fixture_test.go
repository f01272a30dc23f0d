package attest_test

import (
	"strings"
	"testing"
	"testing/synctest"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/plane/attest"
)

const (
	planeName = "plane.test"

	forged      = onboardingv1.Refusal_REASON_PROOF_FORGED
	replayed    = onboardingv1.Refusal_REASON_PROOF_REPLAYED
	expired     = onboardingv1.Refusal_REASON_PROOF_EXPIRED
	audience    = onboardingv1.Refusal_REASON_PROOF_AUDIENCE
	tooLarge    = onboardingv1.Refusal_REASON_PROOF_TOO_LARGE
	malformed   = onboardingv1.Refusal_REASON_PROOF_MALFORMED
	untrusted   = onboardingv1.Refusal_REASON_UNTRUSTED_SOURCE
	skewed      = onboardingv1.Refusal_REASON_CLOCK_SKEW
	unavailable = onboardingv1.Refusal_REASON_UNAVAILABLE
)

func digestOf(nonce string) onboardingv1.Digest {
	return onboardingv1.NewDigest(planeName, []byte(nonce), []byte("key"))
}

// digest is that of the connection on which every proof arrives.
func digest() onboardingv1.Digest { return digestOf("this connection") }

// managementAPI maps each cloud to the API that describes its VMs.
func managementAPI() map[cloudmock.Provider]cloudmock.API {
	return map[cloudmock.Provider]cloudmock.API{cloudmock.AWS: cloudmock.EC2, cloudmock.GCP: cloudmock.Compute, cloudmock.Azure: cloudmock.ARM}
}

// world is an attestor and the clouds that it trusts.
type world struct {
	*cloudmock.Clouds
	*attest.Attestor
	t testing.TB
}

// inWorld runs a subtest under a clock that jumps whenever all are waiting.
func inWorld(t *testing.T, name string, test func(*testing.T, *world)) {
	t.Run(name, func(t *testing.T) {
		clouds := cloudmock.ForTest(t)
		synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, clouds, nil)) })
	})
}

// newWorld's requests are all answered in memory. They carry the clouds' real
// host names, so that the mocks can check those.
func newWorld(t testing.TB, clouds *cloudmock.Clouds, change func(*attest.Config)) *world {
	t.Helper()
	config, err := attest.LoadConfig(clouds.ConfigFile())
	if err != nil {
		t.Fatal(err)
	}
	config.Transport = clouds
	config.AWS.Endpoints, config.GCP.Endpoints, config.Azure.Endpoints = attest.AWSEndpoints{}, attest.GCPEndpoints{}, attest.AzureEndpoints{}
	if change != nil {
		change(&config)
	}
	attestor, err := attest.New(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	return &world{clouds, attestor, t}
}

// with returns another plane for the same clouds.
func (w *world) with(change func(*attest.Config)) *world { return newWorld(w.t, w.Clouds, change) }

func (w *world) launch(provider cloudmock.Provider) *cloudmock.Instance {
	return w.Launch(cloudmock.VM{Provider: provider})
}

// proofFor gathers a proof as the agent does.
func (w *world) proofFor(vm *cloudmock.Instance, plane string, digest onboardingv1.Digest) *onboardingv1.Evidence {
	w.t.Helper()
	defer vm.Close()
	source, err := identity.New(identity.Config{Kind: identity.Kind(vm.VM().Provider), Endpoint: "http://metadata.test", Dial: vm.Dial})
	if err != nil {
		w.t.Fatal(err)
	}
	evidence, err := source.Evidence(w.t.Context(), plane, digest, 0)
	if err != nil {
		w.t.Fatal(err)
	}
	return evidence
}

func (w *world) proof(vm *cloudmock.Instance) *onboardingv1.Evidence {
	w.t.Helper()
	return w.proofFor(vm, planeName, digest())
}

// join does what the plane does for a new host.
func (w *world) join(evidence *onboardingv1.Evidence) (attest.Attested, error) {
	host, err := w.Verify(w.t.Context(), planeName, digest(), evidence)
	if err != nil {
		return host, err
	}
	return w.LookUp(w.t.Context(), host)
}

func (w *world) accepts(evidence *onboardingv1.Evidence) attest.Attested {
	w.t.Helper()
	host, err := w.join(evidence)
	if err != nil {
		w.t.Fatal(err)
	}
	return host
}

func (w *world) refuses(evidence *onboardingv1.Evidence, reason onboardingv1.Refusal_Reason, want string) {
	w.t.Helper()
	_, err := w.join(evidence)
	expectRefusal(w.t, err, reason, want)
	for _, secret := range []string{evidence.GetAws().GetSessionToken(), evidence.GetAws().GetSignature(), evidence.GetGcp().GetToken(), evidence.GetJwt().GetToken()} {
		if len(secret) > 20 && err != nil && strings.Contains(err.Error(), secret[len(secret)-20:]) {
			w.t.Errorf("part of the proof is in %q", err)
		}
	}
}

// refusesUnasked is refuses, with no call to a management API or its login.
func (w *world) refusesUnasked(evidence *onboardingv1.Evidence, reason onboardingv1.Refusal_Reason, want string) {
	w.t.Helper()
	apis := []cloudmock.API{cloudmock.EC2, cloudmock.IAM, cloudmock.Compute, cloudmock.GoogleLogin, cloudmock.ARM, cloudmock.AzureLogin}
	before := w.Calls(apis...)
	w.refuses(evidence, reason, want)
	if calls := w.Calls(apis...) - before; calls > 0 {
		w.t.Errorf("refusing with %q took %d calls to a cloud's API", want, calls)
	}
}

func expectRefusal(t testing.TB, err error, reason onboardingv1.Refusal_Reason, want string) {
	t.Helper()
	if got := onboardingv1.RefusalOf(err).GetReason(); got != reason || !strings.Contains(err.Error(), want) {
		t.Errorf("got %s: %v; want %s with %q", got, err, reason, want)
	}
}

func gcpProof(token string) *onboardingv1.Evidence {
	return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Gcp{Gcp: &onboardingv1.GCPEvidence{Token: token}}}
}

func jwtProof(token string) *onboardingv1.Evidence {
	return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Jwt{Jwt: &onboardingv1.JWTEvidence{Token: token}}}
}

func azureProof(vm *cloudmock.Instance, document string) *onboardingv1.Evidence {
	return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Azure{Azure: &onboardingv1.AzureEvidence{Document: document, ResourceId: vm.VM().ResourceID()}}}
}
