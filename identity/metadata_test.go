package identity

import (
	"context"
	"errors"
	"net"
	"testing"

	"mesh.internal/onboarding/lab/cloudmock"
)

func TestASecondAddressIsTriedWhenTheFirstHasNoRoute(t *testing.T) {
	vm := cloudmock.ForTest(t).Launch(cloudmock.VM{Provider: cloudmock.GCP})
	service, err := newGCP(Config{Endpoint: "http://four.test", Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != "six.test:80" {
			return nil, &net.OpError{Op: "dial", Err: errors.New("network is unreachable")}
		}
		return vm.Dial(ctx, network, address)
	}})
	if err != nil || service.transport.fallback != "" {
		t.Fatalf("an endpoint that was set has a fallback, or %v", err)
	}
	service.transport.fallback = "six.test"
	if host, err := service.describe(t.Context()); err != nil || host.InstanceID != vm.VM().ID {
		t.Errorf("got %+v, %v", host, err)
	}
}
