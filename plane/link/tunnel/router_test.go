package tunnel

import (
	"errors"
	"net"
	"testing"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

const allowed = onboardingv1.Refusal_REASON_UNSPECIFIED

func newRouter(t *testing.T, objects ...client.Object) *Router {
	scheme := runtime.NewScheme()
	programs.Check(t, errors.Join(corev1.AddToScheme(scheme), admissionv1.AddToScheme(scheme), networkingv1.AddToScheme(scheme), onboarding.AddToScheme(scheme), registration.AddToScheme(scheme)))
	cluster := fake.NewClientBuilder().WithScheme(scheme).WithObjects(objects...).Build()
	return &Router{cache: cluster, source: boot.NewSource(boot.Cluster{Reader: cluster}, "istio-system", boot.Settings{}), open: map[string]map[*watch]struct{}{}}
}

func newEnrollment() *onboarding.Enrollment {
	return &onboarding.Enrollment{
		ObjectMeta: metav1.ObjectMeta{Namespace: "plane", Name: "key"},
		Spec:       onboarding.EnrollmentSpec{Namespace: "shop", Group: "web", Host: "vm", PublicKey: []byte("key")},
	}
}

func TestWhichIstiodATunnelReaches(t *testing.T) {
	const refused = onboardingv1.Refusal_REASON_NOT_ADMITTED
	upstreams := map[string]string{}
	for _, revision := range []string{"new", "old", "other", ""} {
		istiod, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		programs.Check(t, err)
		t.Cleanup(func() { istiod.Close() })
		upstreams[revision] = istiod.Addr().String()
	}
	for name, c := range map[string]struct {
		asked, registered string
		enrolled          onboarding.ProvenSidecar
		noGroup           bool
		want              onboardingv1.Refusal_Reason
	}{
		"the group's":                        {asked: "new", want: allowed},
		"the one in the registration":        {asked: "old", registered: "old", want: allowed},
		"the one in the enrollment":          {asked: "old", enrolled: onboarding.ProvenSidecar{GroupUID: "web", Revision: "old"}, want: allowed},
		"that of an earlier group":           {asked: "old", enrolled: onboarding.ProvenSidecar{GroupUID: "deleted", Revision: "old"}, want: refused},
		"another":                            {asked: "other", registered: "old", want: refused},
		"none":                               {want: refused},
		"its own, while the group is away":   {asked: "old", registered: "old", noGroup: true, want: allowed},
		"a new one, while the group is away": {asked: "new", registered: "old", noGroup: true, want: onboardingv1.Refusal_REASON_GROUP_MISSING},
	} {
		record, enrollment := &registration.WorkloadAutoRegistration{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "vm"}}, newEnrollment()
		record.Status.Sidecar.ProvenRevision, enrollment.Spec.Proven = c.registered, c.enrolled
		objects := []client.Object{record}
		if !c.noGroup {
			objects = append(objects, &networkingv1.WorkloadGroup{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "web", Labels: map[string]string{"istio.io/rev": "new"}}})
		}
		r := newRouter(t, objects...)
		r.upstreams = upstreams
		conn, err := r.Dial(t.Context(), enrollment, &onboardingv1.TunnelRequest{Message: &onboardingv1.TunnelRequest_Revision{Revision: c.asked}})
		if onboardingv1.RefusalOf(err).GetReason() != c.want || (err == nil) != (c.want == allowed) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
		if err == nil {
			if got := conn.RemoteAddr().String(); got != upstreams[c.asked] {
				t.Errorf("%s: it reached %s of %v", name, got, upstreams)
			}
			conn.Close()
		}
	}
}

func TestWhatEndsAnOpenTunnel(t *testing.T) {
	const unknown = onboardingv1.Refusal_REASON_NOT_ENROLLED
	for name, c := range map[string]struct {
		change func(*onboarding.Enrollment)
		want   onboardingv1.Refusal_Reason
	}{
		"a cordon":          {func(e *onboarding.Enrollment) { e.Spec.Cordoned = true }, allowed},
		"a grace period":    {func(e *onboarding.Enrollment) { e.Spec.UnadmittedSince = new(metav1.Now()) }, allowed},
		"its end":           {func(e *onboarding.Enrollment) { e.Spec.Dismissed = true }, onboardingv1.Refusal_REASON_ADMISSION_ENDED},
		"an eviction":       {func(e *onboarding.Enrollment) { e.Spec.Evicted = true }, onboardingv1.Refusal_REASON_EVICTED},
		"a new key":         {func(e *onboarding.Enrollment) { e.Spec.PublicKey = []byte("new") }, unknown},
		"another group":     {func(e *onboarding.Enrollment) { e.Spec.Group = "db" }, unknown},
		"another namespace": {func(e *onboarding.Enrollment) { e.Spec.Namespace = "bank" }, unknown},
		"no enrollment":     {func(e *onboarding.Enrollment) { e.Name = "somebody else's" }, unknown},
	} {
		stored := newEnrollment()
		c.change(stored)
		var got *onboardingv1.Refusal
		stop := newRouter(t, stored).Watch(newEnrollment(), func(refusal *onboardingv1.Refusal) { got = refusal })
		stop()
		if got.GetReason() != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
