package identity_test

import (
	"context"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"mesh.internal/onboarding/identity"
	"mesh.internal/onboarding/lab/cloudmock"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/vectors"
)

// AWS's mock serves neither the rsa2048 document nor the instance's own
// credentials, so it checks sessions, addresses and notices, but not proofs.
func TestAgainstAWSsOwnMock(t *testing.T) {
	program := programs.Need(t, "ec2-metadata-mock")
	group, err := process.NewGroup(t.Context())
	programs.Check(t, err)
	t.Cleanup(func() { programs.Check(t, group.Close()) })
	start := func(name string, args ...string) *identity.Source {
		port, err := group.Port()
		programs.Check(t, err)
		source := newSource(t, identity.Config{Kind: identity.KindAWS, Endpoint: "http://127.0.0.1:" + strconv.Itoa(port)})
		_, err = group.Start(t.Context(), process.Spec{
			Name:    name,
			Command: append([]string{program, "--imdsv2", "--hostname", "127.0.0.1", "--port", strconv.Itoa(port)}, args...),
			Ready:   func(ctx context.Context) error { _, err := source.Describe(ctx); return err },
		})
		programs.Check(t, err)
		return source
	}

	advised := start("advised", "--mock-delay-sec=3600", "--asg-termination-delay-sec=3600")
	host, err := advised.Describe(t.Context())
	if want := "i-1234567890abcdef0 us-east-1/us-east-1a VPC=172.16.34.43 INTERNET=192.0.2.54"; summary(host) != want {
		t.Errorf("got %q, %v; want %q", summary(host), err, want)
	}
	ctx, cancel := context.WithTimeout(t.Context(), process.Patience)
	defer cancel()
	if err := advised.AwaitService(ctx); err != nil {
		t.Errorf("advice alone keeps the host out of service: %v", err)
	}
	for want, args := range map[string][]string{
		"will stop":  {"spot", "--action=stop"},
		"Terminated": {"--mock-delay-sec=3600", "--asg-termination-delay-sec=1"},
	} {
		if notice, err := start(args[0], args...).AwaitTermination(ctx); !strings.Contains(notice, want) {
			t.Errorf("%v gave %q, %v", args, notice, err)
		}
	}
}

func TestARecordedAzureReply(t *testing.T) {
	reply, err := os.ReadFile(vectors.Path(t, "azure-imds-instance.json"))
	programs.Check(t, err)
	onVM(t, cloudmock.ForTest(t), "", cloudmock.VM{Provider: cloudmock.Azure}, func(t *testing.T, vm *cloudmock.Instance, source *identity.Source) {
		vm.Inject(func(w http.ResponseWriter, r *http.Request) bool {
			return r.URL.Path == "/metadata/instance" && cloudmock.Status(http.StatusOK, string(reply))(w, r)
		})
		host, err := source.Describe(t.Context())
		if want := "ff702a6b-cb6a-4fcd-ad68-b4ce38227642 eastus2 VPC=10.0.0.4 INTERNET=104.46.124.81"; summary(host) != want {
			t.Errorf("got %q, %v; want %q", summary(host), err, want)
		}
	})
}
