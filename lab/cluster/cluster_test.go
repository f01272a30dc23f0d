package cluster_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

func TestCluster(t *testing.T) {
	ctx := t.Context()
	c := cluster.ForTest(t, cluster.Options{})
	programs.Check(t, c.CreateNamespace(ctx, "shop"))

	t.Run("an unknown field is refused", func(t *testing.T) {
		err := c.Apply(ctx, "shop", `{apiVersion: networking.istio.io/v1, kind: WorkloadGroup, metadata: {name: a}, spec: {template: {}, typo: 1}}`)
		if err == nil || !strings.Contains(err.Error(), "typo") {
			t.Errorf("got %v, want an error that names the field", err)
		}
	})

	t.Run("a service account has no rights of its own", func(t *testing.T) {
		file, err := c.KubeconfigFor(ctx, "shop", "default")
		programs.Check(t, err)
		config, err := clientcmd.BuildConfigFromFlags("", file)
		programs.Check(t, err)
		account, err := client.New(config, client.Options{})
		programs.Check(t, err)
		if err := account.List(ctx, &core.SecretList{}); !apierrors.IsForbidden(err) {
			t.Errorf("listing secrets gave %v, want Forbidden", err)
		}
	})

	t.Run("a restarted API server keeps its port and data", func(t *testing.T) {
		programs.Check(t, c.APIServer.Restart(ctx))
		programs.Check(t, c.Client.Get(ctx, client.ObjectKey{Name: "shop"}, &core.Namespace{}))
	})

	t.Run("istiod publishes plugged-in roots", func(t *testing.T) {
		publishes := func(want string) {
			t.Helper()
			programs.Check(t, process.Await(ctx, func(ctx context.Context) error {
				var roots core.ConfigMap
				err := c.Client.Get(ctx, client.ObjectKey{Namespace: "shop", Name: "istio-ca-root-cert"}, &roots)
				if got := roots.Data["root-cert.pem"]; err == nil && got != want {
					return fmt.Errorf("the roots are %q, want %q", got, want)
				}
				return err
			}))
		}
		old, err := cluster.NewMeshCA("old")
		programs.Check(t, err)
		next, err := cluster.NewMeshCA("next")
		programs.Check(t, err)

		programs.Check(t, c.PlugInCA(old))
		istiod, err := c.StartIstiod(ctx, cluster.IstiodOptions{Revision: "canary", Env: []string{"ISTIO_MULTIROOT_MESH=true"}})
		programs.Check(t, err)
		publishes(string(old.Certificate))

		istiod.Kill()
		programs.Check(t, c.PlugInCA(old, next))
		programs.Check(t, istiod.Start(ctx))
		publishes(string(old.Certificate) + string(next.Certificate))
	})
}
