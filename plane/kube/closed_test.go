package kube_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/kube"
)

// groupReader gives one answer to a list of WorkloadGroups.
type groupReader struct {
	client.Reader
	err error
}

func (r groupReader) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	if _, groups := list.(*networkingv1.WorkloadGroupList); !groups {
		return nil
	}
	return r.err
}

func TestOnlyAServedNamespaceThatIsWhollyClosedStartsEmpty(t *testing.T) {
	forbidden := func(namespace string) error {
		return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New(`cannot list in the namespace "`+namespace+`"`))
	}
	for name, c := range map[string]struct {
		list, groups error
		want         bool
	}{
		"a closed namespace":       {forbidden("shop"), forbidden("shop"), true},
		"one missing right":        {forbidden("shop"), nil, false},
		"a namespace not served":   {forbidden("shop-2"), forbidden("shop"), false},
		"an API server with fault": {errors.New(`timed out in the namespace "shop"`), forbidden("shop"), false},
	} {
		t.Run(name, func(t *testing.T) {
			started := make(chan bool, 1)
			tell := func(has bool) {
				select {
				case started <- has:
				default:
				}
			}
			source := &toolscache.ListWatch{
				ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) { return nil, c.list },
				WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
					// An informer tries a watch in place of a list first. A plain watch follows a list that it has taken.
					if options.SendInitialEvents == nil {
						tell(true)
					}
					return nil, c.list
				},
			}
			informer := kube.InformerWithoutClosed(groupReader{err: c.groups}, []string{"shop"}, slog.New(slog.DiscardHandler))(source, new(corev1.ConfigMap), 0, nil)
			if err := informer.SetWatchErrorHandler(func(*toolscache.Reflector, error) { tell(false) }); err != nil {
				t.Fatal(err)
			}
			go informer.RunWithContext(t.Context())
			if got := <-started; got != c.want {
				t.Errorf("got %t", got)
			}
		})
	}
}
