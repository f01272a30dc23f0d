package bench

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	istiometa "istio.io/api/meta/v1alpha1"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	authentication "k8s.io/api/authentication/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// bareCallers is as many as keep the API server busy.
const bareCallers = 32

// bareJoins returns how many joins a second a client manages that only writes: three creates, three statuses and a token each.
func (b *bench) bareJoins(m *lab.Mesh, round int) float64 {
	namespace := fmt.Sprint(m.Namespace, "-bare", round)
	m.AddNamespace(namespace)
	var joins errgroup.Group
	joins.SetLimit(bareCallers)
	start := time.Now()
	for n := range b.Burst {
		joins.Go(func() error {
			return bareJoin(b.t.Context(), m.Client, meta.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("vm", n)}, fmt.Sprintf("10.%d.%d.%d", 200+round, n>>8, n&0xff))
		})
	}
	m.Check(joins.Wait())
	return float64(b.Burst) / time.Since(start).Seconds()
}

func bareJoin(ctx context.Context, api client.Client, name meta.ObjectMeta, address string) error {
	identity := registration.Identity{JoinToken: &registration.JoinTokenIdentity{Token: "bare", Key: name.Name}}
	enrollment := &onboarding.Enrollment{ObjectMeta: name, Spec: onboarding.EnrollmentSpec{
		PublicKey: make([]byte, 32), Namespace: name.Namespace, Group: "bare", Host: name.Name, Identity: identity,
	}}
	record := &registration.WorkloadAutoRegistration{ObjectMeta: name, Spec: registration.Spec{Identity: identity, Registration: registration.Report{
		Agent: registration.Agent{Version: "bare"}, Sidecar: registration.Sidecar{Istio: registration.IstioSidecar{Version: "bare"}},
		Host: registration.Host{Addresses: []registration.Address{{IP: address, Type: registration.ReachVPC}}},
	}}}
	entry := &networking.WorkloadEntry{ObjectMeta: name}
	entry.Spec.Address, entry.Spec.Labels = address, map[string]string{"app": "bare"}
	mark := func(kind string) error {
		record.Status.Conditions = append(record.Status.Conditions, registration.Condition{Type: kind, Status: meta.ConditionTrue, Reason: "Bare", LastTransitionTime: meta.Now()})
		return api.Status().Update(ctx, record)
	}
	for _, step := range []func() error{
		func() error { return api.Create(ctx, enrollment) },
		func() error { return api.Create(ctx, record) },
		func() error { return mark(registration.ConditionAgentConnected) },
		func() error { return api.Create(ctx, entry) },
		func() error {
			return api.SubResource("token").Create(ctx, &core.ServiceAccount{ObjectMeta: meta.ObjectMeta{Namespace: name.Namespace, Name: "default"}},
				&authentication.TokenRequest{Spec: authentication.TokenRequestSpec{Audiences: []string{"istio-ca"}}})
		},
		func() error { return mark(registration.ConditionHealthy) },
		func() error {
			entry.Status.Conditions = []*istiometa.IstioCondition{{Type: registration.ConditionHealthy, Status: "True"}}
			return api.Status().Update(ctx, entry)
		},
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
