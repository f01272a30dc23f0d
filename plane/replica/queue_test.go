package replica

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

func TestEveryObjectIsQueuedInEachTerm(t *testing.T) {
	named := func(namespace, name string) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	}
	all := Every(fake.NewFakeClient(named("bank", "a"), named("shop", "b")), new(corev1.ConfigMapList))
	for term := range 2 {
		if got := fmt.Sprint(all(t.Context())); got != "[bank/a shop/b]" {
			t.Errorf("term %d queued %s", term, got)
		}
	}
}
