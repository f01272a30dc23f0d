package discovery

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kube"
)

func TestHostsLabelsCannotSteerTheScrape(t *testing.T) {
	record := new(registration.WorkloadAutoRegistration)
	record.Namespace, record.Name, record.Status.Address = "shop", "vm", "fd00::7"
	record.Labels = map[string]string{
		kube.GroupLabel: "ledger", "service.istio.io/canonical-name": "ledger",
		"job": "x", "instance": "x", "namespace": "x", "pod": "x", "workload.group": "x", "0_address__": "x", "0-param-x": "x", "service_istio_io_canonical_name": "x",
	}
	record.Spec.Registration.Workload = &registration.Workload{Labels: map[string]string{"service_istio_io_canonical_name": "x"}}
	want := targetGroup{Targets: []string{"[fd00::7]:15020"}, Labels: map[string]string{
		"namespace": "shop", "pod": "vm", "workload_group": "ledger", "service_istio_io_canonical_name": "ledger", "__metrics_path__": "/stats/prometheus",
	}}
	if got := groupOf(record); !reflect.DeepEqual(got, want) {
		t.Errorf("the target is %v", got)
	}
}

func TestOnlyHostsInTheRangesAreListed(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "plane", Name: SecretName}, Data: map[string][]byte{tokenKey: []byte("secret")}}
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), registration.AddToScheme(scheme)); err != nil {
		t.Fatal(err)
	}
	cluster := fake.NewClientBuilder().WithScheme(scheme).WithObjects(secret)
	for i, address := range []string{"10.20.0.7", "10.96.0.1", "100.100.100.200", ""} {
		cluster.WithObjects(&registration.WorkloadAutoRegistration{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("vm", i), Labels: map[string]string{kube.GroupLabel: "web"}}, Status: registration.Status{Address: address},
		})
	}
	request, answer := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/targets", nil), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer secret")
	ranges := []netip.Prefix{netip.MustParsePrefix("10.20.0.0/16"), netip.MustParsePrefix("100.64.0.0/10")}
	Targets{Cluster: cluster.Build(), Namespace: "plane", Ranges: ranges}.ServeHTTP(answer, request)
	if got := answer.Body.String(); strings.Count(got, "targets") != 1 || !strings.Contains(got, "10.20.0.7:15020") {
		t.Errorf("the list is %s", got)
	}
}
