package helm_test

import (
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	authorization "k8s.io/api/authorization/v1"
	core "k8s.io/api/core/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/programs"
)

const (
	chart     = "./onboarding-plane"
	namespace = "onboarding-system"
	least     = "advertise.host=plane.example.com,namespaces={shop}"
	most      = "advertise.host=fd00::1,advertise.port=443,advertise.aliases={old.example.com},allNamespaces=true," +
		"advertise.trustBundle=-----BEGIN CERTIFICATE-----,tls.secretName=tls,identity.aws.accounts={012345678901}," +
		"istio.addresses={canary=istiod.example.com:15012},sidecarVolume.persistentVolumeClaim.claimName=sidecars," +
		"clusterName=east,identitySecret=clouds,extraArgs={--lost-after=10s},image.pullSecrets={registry},podLabels.team=mesh," +
		"sidecarImage.enabled=false,sidecarImage.pullSecrets={hub},sidecarImage.meshPullSecrets={istio}," +
		"sidecarImage.caBundle=-----BEGIN CERTIFICATE-----,sidecarImage.mirrors[0].from=gcr.io,sidecarImage.mirrors[0].to=mirror.example,sidecarImage.allowed={hub.example}," +
		"image.digest=sha256:" + zeros + ",affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution[0].weight=1"
	zeros     = "0000000000000000000000000000000000000000000000000000000000000000"
	monitored = least + ",monitoring.podMonitor=true,monitoring.alerts=true,monitoring.scrapeHosts=true,monitoring.grafanaDashboard=true,monitoring.labels.release=prometheus"
)

func helm(t *testing.T, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), programs.Need(t, "helm"), append(args, "--namespace", namespace)...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	return programs.Output(cmd)
}

func mustHelm(t *testing.T, args ...string) string {
	t.Helper()
	out, err := helm(t, args...)
	if err != nil {
		t.Fatalf("helm %s: %v\n%s", args, err, out)
	}
	return out
}

func TestChartLintsAndRendersTheSameEveryTime(t *testing.T) {
	for _, values := range []string{least, most, monitored} {
		mustHelm(t, "lint", "--strict", chart, "--set", values)
		first := mustHelm(t, "template", chart, "--set", values)
		if second := mustHelm(t, "template", chart, "--set", values); first != second {
			t.Errorf("two renderings differ:\n%s\n%s", first, second)
		}
	}
}

func TestAzureWorkloadIdentityLabelsThePod(t *testing.T) {
	for values, want := range map[string]bool{least: false, least + `,serviceAccount.annotations.azure\.workload\.identity/client-id=c11e0700`: true} {
		pod := mustHelm(t, "template", chart, "--set", values, "--show-only", "templates/deployment.yaml")
		if strings.Contains(pod, `azure.workload.identity/use: "true"`) != want {
			t.Errorf("with %s:\n%s", values, pod)
		}
	}
}

func TestPodSuitsOpenShiftAndAmbient(t *testing.T) {
	pod := func(args ...string) core.PodTemplateSpec {
		var deployment apps.Deployment
		programs.Check(t, yaml.Unmarshal([]byte(mustHelm(t, append(args, "--show-only", "templates/deployment.yaml")...)), &deployment))
		return deployment.Spec.Template
	}
	for flags, assigned := range map[string]bool{
		"": false, "--api-versions security.openshift.io/v1": true, "--set assignedUserIDs=true": true, "--api-versions security.openshift.io/v1 --set assignedUserIDs=false": false,
	} {
		ids := pod(append([]string{"template", chart, "--set", least}, strings.Fields(flags)...)...).Spec.SecurityContext
		if (ids.RunAsUser == nil) != assigned || (ids.RunAsGroup == nil) != assigned || (ids.FSGroup == nil) != assigned || !*ids.RunAsNonRoot {
			t.Errorf("with %q the pod has %v", flags, ids)
		}
	}
	full := pod("template", chart, "--set", most)
	if container := full.Spec.Containers[0]; full.Labels["istio.io/dataplane-mode"] != "none" || full.Spec.Affinity == nil || container.Image != "onboarding-plane@sha256:"+zeros ||
		!slices.Contains(container.Args, "--sidecar-mirror=gcr.io=mirror.example") {
		t.Errorf("the pod is %v", full)
	}
}

func TestEditGetsTheOperatorRoleOnlyOnRequest(t *testing.T) {
	for values, want := range map[string]bool{least: false, least + ",rbac.aggregateToEdit=true": true} {
		if out := mustHelm(t, "template", chart, "--set", values); strings.Contains(out, "aggregate-to-edit") != want || !strings.Contains(out, "aggregate-to-view") {
			t.Errorf("with %s the roles aggregate wrongly", values)
		}
	}
}

func TestRenderingCanLeaveOutForeignDefinitions(t *testing.T) {
	out := mustHelm(t, "template", chart, "--include-crds", "--set", least+",crds.tetrate=false,crds.gloo=false")
	for name, want := range map[string]bool{
		"enrollments.onboarding.mesh.internal":                    true,
		"externalworkloads.networking.gloo.solo.io":               false,
		"workloadautoregistrations.runtime.onboarding.tetrate.io": false,
	} {
		if strings.Contains(out, "name: "+name) != want {
			t.Errorf("the rendering has %s: %t, want %t", name, !want, want)
		}
	}
}

func TestChartHoldsTheAlertRulesUnchanged(t *testing.T) {
	var rendered struct{ Spec map[string]any }
	out := mustHelm(t, "template", chart, "--set", least+",monitoring.alerts=true", "--show-only", "templates/monitoring.yaml")
	programs.Check(t, yaml.Unmarshal([]byte(out), &rendered))
	var want map[string]any
	file, err := os.ReadFile(chart + "/alerts.yaml")
	programs.Check(t, err)
	programs.Check(t, yaml.Unmarshal(file, &want))
	if !reflect.DeepEqual(rendered.Spec, want) {
		t.Errorf("the PrometheusRule differs from alerts.yaml:\n%s", out)
	}
}

func TestReleaseWorkflowLints(t *testing.T) {
	_, err := programs.Output(exec.CommandContext(t.Context(), "sh", "-c", `"$0" "$1" >&2`, programs.Need(t, "actionlint"), "../../.github/workflows/release.yaml"))
	programs.Check(t, err)
}

func TestChartRefusesBadValues(t *testing.T) {
	for values, want := range map[string]string{
		"namespaces={shop}":                             "set advertise.host",
		"advertise.host=a":                              "list the namespaces",
		least + ",allNamespaces=true":                   "list the namespaces",
		least + ",advertise.host=https://a":             "host",
		least + ",advertise.host=a.example.com:443":     "host",
		least + ",advertise.port=70000":                 "port",
		least + ",advertise.trustBundle=/etc/ca.pem":    "trustBundle",
		least + ",replica=3":                            "replica",
		least + ",tls.plaintext=true":                   "without TLS",
		least + ",tls.plaintext=true,tls.secretName=ca": "exclude each other",
	} {
		_, err := helm(t, "template", chart, "--set", values)
		// The error's first line repeats the command.
		if _, refusal, _ := strings.Cut(fmt.Sprint(err), "\n"); !strings.Contains(refusal, want) {
			t.Errorf("--set %s: %v, want a refusal with %q", values, err, want)
		}
	}
}

func TestChartOnARealAPIServer(t *testing.T) {
	c := cluster.ForTest(t, cluster.Options{NoCRDs: true})
	ctx := t.Context()
	programs.Check(t, c.Apply(ctx, "", `
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: istio-system}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: onboarding-system, labels: {pod-security.kubernetes.io/enforce: restricted}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: externalworkloads.networking.gloo.solo.io, labels: {app: gloo}}
spec:
  group: networking.gloo.solo.io
  names: {kind: ExternalWorkload, plural: externalworkloads}
  scope: Namespaced
  versions: [{name: v2alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`))
	definition := func(name string) *apiextensions.CustomResourceDefinition {
		t.Helper()
		var found apiextensions.CustomResourceDefinition
		programs.Check(t, c.Client.Get(ctx, client.ObjectKey{Name: name}, &found))
		return &found
	}
	planeKey := client.ObjectKey{Namespace: namespace, Name: "onboarding-plane"}
	admitsPod := func() {
		t.Helper()
		var deployment apps.Deployment
		programs.Check(t, c.Client.Get(ctx, planeKey, &deployment))
		pod := &core.Pod{ObjectMeta: meta.ObjectMeta{Namespace: namespace, Name: "plane"}, Spec: deployment.Spec.Template.Spec}
		if err := c.Client.Create(ctx, pod, client.DryRunAll); err != nil {
			t.Errorf("a restricted namespace refuses the pod: %v", err)
		}
	}
	may := func(right *authorization.ResourceAttributes) bool {
		t.Helper()
		review := &authorization.SubjectAccessReview{Spec: authorization.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:onboarding-system:onboarding-plane",
			ResourceAttributes: right,
		}}
		programs.Check(t, c.Client.Create(ctx, review))
		return review.Status.Allowed
	}
	mayMintIn := func(where string) bool {
		return may(&authorization.ResourceAttributes{Namespace: where, Verb: "create", Resource: "serviceaccounts", Subresource: "token"})
	}

	mustHelm(t, "install", "plane", chart, "--kubeconfig", c.Kubeconfig, "--set", least)
	admitsPod()
	if gloo := definition("externalworkloads.networking.gloo.solo.io"); gloo.Generation != 1 || len(gloo.Labels) != 1 || len(gloo.Annotations) != 0 {
		t.Errorf("the chart changed Gloo's definition: %+v", gloo.ObjectMeta)
	}
	for where, want := range map[string]bool{"shop": true, "istio-system": false, "kube-system": false, namespace: false} {
		if got := mayMintIn(where); got != want {
			t.Errorf("the plane may mint tokens in %s: %t, want %t", where, got, want)
		}
	}

	for _, verb := range []string{"create", "get", "list", "watch", "update", "patch", "delete"} {
		if got := may(&authorization.ResourceAttributes{Namespace: "shop", Verb: verb, Resource: "secrets"}); got != (verb == "create") {
			t.Errorf("the plane may %s a team's Secrets: %t", verb, got)
		}
	}

	programs.Check(t, c.Apply(ctx, "istio-system", `{apiVersion: v1, kind: ConfigMap, metadata: {name: istio-sidecar-injector-canary}, data: {values: '{"global": {"imagePullSecrets": ["found"]}}'}}`))
	mustHelm(t, "upgrade", "plane", chart, "--kubeconfig", c.Kubeconfig, "--set", most)
	for name, want := range map[string]bool{"found": true, "istio": true, "istio-ca-secret": false, "": false} {
		if got := may(&authorization.ResourceAttributes{Namespace: "istio-system", Verb: "get", Resource: "secrets", Name: name}); got != want {
			t.Errorf("the plane may read Istio's Secret %q: %t, want %t", name, got, want)
		}
	}
	admitsPod()
	if !mayMintIn("kube-system") {
		t.Error("allNamespaces does not reach every namespace")
	}

	ca := &core.Secret{ObjectMeta: meta.ObjectMeta{Namespace: namespace, Name: "onboarding-plane-ca"}}
	programs.Check(t, c.Client.Create(ctx, ca))
	mustHelm(t, "uninstall", "plane", "--kubeconfig", c.Kubeconfig)
	if err := c.Client.Get(ctx, planeKey, new(apps.Deployment)); !apierrors.IsNotFound(err) {
		t.Errorf("the Deployment outlived the release: %v", err)
	}
	if definition("enrollments.onboarding.mesh.internal").DeletionTimestamp != nil {
		t.Error("uninstalling deleted the enrollments")
	}
	if err := c.Client.Get(ctx, client.ObjectKeyFromObject(ca), ca); err != nil {
		t.Errorf("uninstalling lost the CA: %v", err)
	}

	// A new install carries on, and the documented last step of a removal spares Gloo's definition.
	mustHelm(t, "install", "plane", chart, "--kubeconfig", c.Kubeconfig, "--set", least)
	programs.Check(t, c.Client.DeleteAllOf(ctx, new(apiextensions.CustomResourceDefinition), client.MatchingLabels{"onboarding.mesh.internal/installed-in": namespace}))
	var all apiextensions.CustomResourceDefinitionList
	programs.Check(t, c.Client.List(ctx, &all))
	all.Items = slices.DeleteFunc(all.Items, func(d apiextensions.CustomResourceDefinition) bool { return d.DeletionTimestamp != nil })
	if len(all.Items) != 1 || all.Items[0].Spec.Group != "networking.gloo.solo.io" {
		t.Errorf("%d definitions are left, want only Gloo's", len(all.Items))
	}
}
