package simulation

import (
	"errors"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/hosts"
)

// api is the API server. What it has stored is replaced, and never changed.
type api struct {
	down               bool
	version            int
	downSince, written time.Time
	// refuses counts, for each kind of write, the policies that refuse it.
	refuses [hosts.RemoveHolder]int
}

// records are what the API server, or a cache, holds of one host.
type records struct {
	enrollment   *onboarding.Enrollment
	registration *registration.WorkloadAutoRegistration
	entry        *networkingv1.WorkloadEntry
}

func (w *world) stamp(object client.Object) {
	w.api.version++
	w.api.written = w.now
	object.SetResourceVersion(strconv.Itoa(w.api.version))
	if object.GetUID() == "" {
		object.SetUID(types.UID(object.GetResourceVersion()))
		object.SetCreationTimestamp(metav1.NewTime(w.now))
	}
}

func compare[T any, P interface {
	*T
	client.Object
}](stored P, sent client.Object, creates bool) error {
	switch {
	case creates && stored != nil:
		return apierrors.NewAlreadyExists(schema.GroupResource{}, sent.GetName())
	case creates:
	case stored == nil:
		return apierrors.NewNotFound(schema.GroupResource{}, sent.GetName())
	case stored.GetResourceVersion() != sent.GetResourceVersion():
		return apierrors.NewConflict(schema.GroupResource{}, sent.GetName(), errors.New("it has changed"))
	}
	return nil
}

// write is a compare-and-swap. As in Kubernetes, a status is written apart from the rest.
func (h *host) write(w *hosts.Write) (err error) {
	before := h.stored
	switch sent := w.Object.(type) {
	case *networkingv1.WorkloadEntry:
		err = compare(before.entry, sent, w.Kind == hosts.CreateEntry)
	case *registration.WorkloadAutoRegistration:
		err = compare(before.registration, sent, w.Kind == hosts.CreateRegistration)
	default:
		err = compare(before.enrollment, sent, false)
	}
	if err == nil && h.api.refuses[w.Kind] > 0 {
		err = apierrors.NewForbidden(schema.GroupResource{}, h.name, errors.New("a policy refuses it"))
	}
	if err != nil {
		return err
	}
	h.stamp(w.Object)
	switch sent := w.Object.(type) {
	case *networkingv1.WorkloadEntry:
		h.stored.entry = mergeEntry(w.Kind, before.entry, sent)
	case *registration.WorkloadAutoRegistration:
		h.stored.registration = mergeRegistration(w.Kind, before.registration, sent)
		h.group.stale = true
	case *onboarding.Enrollment:
		h.stored.enrollment = sent
		if w.Kind == hosts.DeleteEnrollment {
			h.stored.enrollment = nil
		}
	}
	h.checkWrite(before, w)
	h.changed()
	return nil
}

func mergeEntry(kind hosts.WriteKind, stored, sent *networkingv1.WorkloadEntry) *networkingv1.WorkloadEntry {
	switch kind {
	case hosts.DeleteEntry:
		return nil
	case hosts.UpdateEntry:
		proto.Merge(&sent.Status, &stored.Status)
	default:
	}
	return sent
}

func mergeRegistration(kind hosts.WriteKind, stored, sent *registration.WorkloadAutoRegistration) *registration.WorkloadAutoRegistration {
	switch kind {
	case hosts.DeleteRegistration:
		return nil
	case hosts.CreateRegistration:
		sent.Status = registration.Status{}
	case hosts.UpdateRegistration:
		sent.Status = stored.Status
	default:
		sent.Spec = stored.Spec
	}
	return sent
}

// order is an operator's edit of a host's enrollment.
func (h *host) order(edit func(*onboarding.EnrollmentSpec)) {
	enrollment := h.stored.enrollment.DeepCopy()
	edit(&enrollment.Spec)
	h.stamp(enrollment)
	h.stored.enrollment = enrollment
	h.changed()
}

func getsTraffic(entry *networkingv1.WorkloadEntry) bool {
	return entry != nil && len(entry.Status.GetConditions()) > 0 && entry.Status.GetConditions()[0].GetStatus() == "True"
}
