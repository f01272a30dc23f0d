package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/audit"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/kube"
)

// answerWait covers the election of a new leader, and a forced forget of as many hosts as one request has.
const answerWait = time.Minute

// request makes a HostRequest and returns it once the plane has answered. The caller then withdraws it.
// It fills in the requester, and the requester's details unless they are nil.
func (f Fleet) request(ctx context.Context, namespace string, spec onboarding.HostRequestSpec) (_ *onboarding.HostRequest, err error) {
	user, err := audit.User(ctx, f.Cluster)
	if err != nil {
		return nil, err
	}
	// Others in the namespace can read a request, so it says no more of its maker than the plane needs.
	spec.Requester = user.Username
	if spec.RequesterDetails != nil {
		spec.RequesterDetails = &onboarding.UserDetails{UID: user.UID, Groups: user.Groups, Extra: map[string][]string{}}
		for key, values := range user.Extra {
			spec.RequesterDetails.Extra[key] = values
		}
	}
	request := &onboarding.HostRequest{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "request-"}, Spec: spec}
	if err := f.Cluster.Create(ctx, request); meta.IsNoMatchError(err) {
		return nil, errors.New("the plane is too old for that; upgrade its chart")
	} else if err != nil {
		return nil, fmt.Errorf("cannot ask the plane: %w", kube.Explain(err, namespace))
	}
	err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, answerWait, false, func(ctx context.Context) (bool, error) {
		err := f.Cluster.Get(ctx, client.ObjectKeyFromObject(request), request)
		return request.Status.Plane != nil, err
	})
	if err == nil {
		return request, nil
	}
	f.withdraw(ctx, request)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the plane has not answered in %s; check that it runs, and that it serves namespace %s", answerWait, namespace)
	}
	return nil, err
}

// withdraw deletes a request, also after an interruption. One that stays behind expires.
func (f Fleet) withdraw(ctx context.Context, request *onboarding.HostRequest) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = f.Cluster.Delete(ctx, request)
}
