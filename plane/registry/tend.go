package registry

import (
	"context"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enrol"
	"mesh.internal/onboarding/plane/kube"
)

// tend reconciles a host that has no link to this replica. Only the leader calls it.
func (r *Registry) tend(ctx context.Context, key client.ObjectKey) error {
	entry, err := r.readEntry(ctx, key)
	if err != nil {
		return err
	}
	record := new(registration.WorkloadAutoRegistration)
	if _, err := kube.Find(ctx, r.Cluster, key, record); err != nil || record.Labels[kube.GroupLabel] == "" {
		return err
	}
	// The replica that holds the link does the rest.
	if record.Status.ActiveAgentConnection != nil {
		return nil
	}
	enrollment, err := enrol.OfHost(ctx, r.Cluster, key)
	if err != nil {
		return err
	}
	if enrollment != nil && enrol.Barred(enrollment) != nil {
		return r.remove(ctx, record)
	}
	// A registration with no status is being made, or is the janitor's to remove.
	owner := metav1.GetControllerOfNoCopy(record)
	if owner == nil || record.Status.LastSeen == nil {
		return nil
	}
	group := new(networkingv1.WorkloadGroup)
	if _, err := kube.Find(ctx, r.Cluster, client.ObjectKey{Namespace: key.Namespace, Name: owner.Name}, group); err != nil || group.UID != owner.UID {
		return err
	}
	read := *record.Status.DeepCopy()
	if enrollment != nil && enrollment.Spec.Cordoned && healthOf(record).GetHealthy() {
		SetHealth(record, cordoned(), time.Now())
	}
	wrote, err := r.writeStatus(ctx, read, record)
	if err != nil {
		return err
	}
	return r.syncEntry(ctx, group, record, entry, wrote)
}
