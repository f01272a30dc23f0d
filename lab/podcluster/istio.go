package podcluster

import (
	"context"
	"errors"
	"fmt"

	admission "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
)

// nodeValues fit Istio to a small node whose images have nft and no iptables.
const nodeValues = `
global:
  hub: ` + istioHub + `
  tag: ` + cluster.IstioVersion + `
  nativeNftables: true
  proxy: {resources: {requests: {cpu: 10m, memory: 10Mi}}}
resources: {requests: {cpu: 10m, memory: 10Mi}}
autoscaleEnabled: false`

func (c *Cluster) installIstio(ctx context.Context) error {
	base, baseErr := cluster.IstioChart(ctx, "base")
	istiod, istiodErr := cluster.IstioChart(ctx, cluster.IstiodChart)
	if err := errors.Join(baseErr, istiodErr, c.writeFiles(map[string]string{"istio.yaml": cluster.IstioValues, "istio-node.yaml": nodeValues})); err != nil {
		return err
	}
	_, err := c.shell(ctx, fmt.Sprintf(`helm install base %[2]q --namespace %[1]s --create-namespace
		helm install istiod %[3]q --namespace %[1]s --values %[4]q --values %[5]q --wait --timeout %[6]s`,
		cluster.IstioNamespace, base, istiod, c.path("istio.yaml"), c.path("istio-node.yaml"), process.Patience))
	if err != nil {
		return fmt.Errorf("cannot install Istio: %w\n%s", err, c.describe(cluster.IstioNamespace))
	}
	return process.Await(ctx, c.validating)
}

// validating returns nil once istiod has seen its webhook work, and has made it binding.
func (c *Cluster) validating(ctx context.Context) error {
	var validator admission.ValidatingWebhookConfiguration
	if err := c.Client.Get(ctx, client.ObjectKey{Name: "istio-validator-" + cluster.IstioNamespace}, &validator); err != nil {
		return err
	}
	if *validator.Webhooks[0].FailurePolicy != admission.Fail {
		return errors.New("istiod has not switched its validation webhook on")
	}
	return nil
}

// InstallGateway installs an ingress gateway from Istio's chart. Its Service is "ingress", and it has the label istio=ingress.
func (m *Mesh) InstallGateway() {
	m.t.Helper()
	chart, err := cluster.IstioChart(m.t.Context(), "gateway")
	m.Check(err)
	m.Run(fmt.Sprintf(`helm install ingress %q --namespace %s --wait --timeout %s \
		--set service.type=ClusterIP,autoscaling.enabled=false,resources.requests.cpu=10m,terminationGracePeriodSeconds=1`, chart, m.Namespace, process.Patience))
}
