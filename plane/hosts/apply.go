package hosts

import (
	"context"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/enroll"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/plane/rollout"
)

// editTimeout bounds a write that a webhook can hold up, since the host's withdrawal would wait behind it.
const editTimeout = 5 * time.Second

// apiStore is the Store of one pass against the API server.
type apiStore struct {
	*Hosts
	// session is nil for a host that has no link to this replica.
	session *Session
	// written holds the last write of each kind of object.
	written map[Objects]client.Object
	// behind says that the cache was found to be stale, so that waiting for it would only hold the host up.
	behind bool
	// renew is when a token will need renewing.
	renew time.Duration
}

// view reads a host from the cache. It is nil for one that is another replica's to look after.
func (s *apiStore) view(ctx context.Context, key types.NamespacedName) (*View, error) {
	v := &View{Now: time.Now(), Key: key, Timing: s.Timing, Replica: s.Replica.Name(), Leading: s.Replica.Leading(), Memory: new(Memory)}
	if verdicts := s.verdicts.Load(); verdicts != nil {
		v.Verdict = (*verdicts)[key]
	}
	if s.session != nil {
		v.Link, v.Memory = s.session.link(), s.session.memory
	}
	if err := s.read(ctx, s.Cluster, v, Registration); err != nil {
		return nil, err
	}
	named := v.status().ActiveAgentConnection
	if elsewhere := v.HolderAlive && named.ConnectedTo != v.Replica || !v.HolderAlive && !v.Leading; elsewhere && s.session == nil && !v.Verdict.Dismiss {
		return nil, nil //nolint:nilnil // There is nothing to decide.
	}
	if err := s.read(ctx, s.Cluster, v, Enrollment|Entry|Group|GroupState); err != nil {
		return nil, err
	}
	return v, nil
}

// Reread implements Store.
func (s *apiStore) Reread(ctx context.Context, v *View, objects Objects) error {
	before, _ := v.versions()
	err := s.read(ctx, s.Cluster.Live, v, objects)
	after, _ := v.versions()
	s.behind = s.behind || after != before
	return err
}

func (s *apiStore) read(ctx context.Context, from client.Reader, v *View, objects Objects) (err error) {
	if objects&Registration != 0 {
		if v.Registration, err = kube.Get[registration.WorkloadAutoRegistration](ctx, from, v.Key); err != nil {
			return err
		}
		v.HolderAlive = v.Registration != nil && s.holderAlive(v.Registration)
	}
	if objects&Entry != 0 {
		if v.Entry, err = kube.Get[networkingv1.WorkloadEntry](ctx, from, v.Key); err != nil {
			return err
		}
	}
	if objects&Enrollment != 0 {
		if v.Enrollment, err = s.readEnrollment(ctx, from, v); err != nil {
			return err
		}
	}
	if objects&(Enrollment|Group|GroupState) == 0 {
		return nil
	}
	return s.readGroup(ctx, from, v, objects)
}

func (s *apiStore) readEnrollment(ctx context.Context, from client.Reader, v *View) (*onboarding.Enrollment, error) {
	switch {
	case v.Link != nil && v.Link.Ending == nil:
		return kube.Get[onboarding.Enrollment](ctx, from, client.ObjectKey{Namespace: s.Namespace, Name: s.session.enrollment})
	case v.Enrollment != nil:
		return kube.Get[onboarding.Enrollment](ctx, from, client.ObjectKeyFromObject(v.Enrollment))
	}
	return enroll.OfHost(ctx, s.Cluster, v.Key)
}

func (s *apiStore) readGroup(ctx context.Context, from client.Reader, v *View, objects Objects) (err error) {
	name := groupOf(v.Registration, v.Enrollment)
	if name.Name == "" {
		return nil
	}
	if objects&Group != 0 || v.Group == nil {
		if v.Group, err = kube.Get[networkingv1.WorkloadGroup](ctx, from, name); err != nil {
			return err
		}
	}
	if objects&GroupState != 0 {
		state, err := rollout.ReadState(ctx, from, s.Namespace, name, client.UnsafeDisableDeepCopy)
		if err != nil {
			return err
		}
		v.GroupState = state.Spec
	}
	if v.Link != nil && v.Link.Ending == nil && v.Group != nil && v.Enrollment != nil {
		v.Settings, err = s.settings(ctx, v)
	}
	return err
}

func (h *Hosts) holderAlive(record *registration.WorkloadAutoRegistration) bool {
	named := record.Status.ActiveAgentConnection
	return named != nil && named.Since != nil && h.Replica.MayHold(named.ConnectedTo, named.Since.Time)
}

// Write implements Store.
func (s *apiStore) Write(ctx context.Context, v *View, w *Write) error {
	err := s.send(ctx, w)
	// An enrollment's events belong where the host's team can see them.
	subject := w.Object
	if _, enrolled := subject.(*onboarding.Enrollment); (enrolled || w.Kind == RemoveHolder) && v.Group != nil {
		subject = v.Group
	}
	switch {
	case IsRefusal(err) && v.Registration != nil:
		kube.Event{Reason: "WriteRefused", Action: "Write", Message: RefusalMessage(err)}.Record(s.Events, v.Registration)
	case IsRefusal(err) && v.Group != nil:
		kube.Event{Reason: "WriteRefused", Action: "Write", Message: RefusalMessage(err)}.Record(s.Events, v.Group)
	case err == nil:
		for _, event := range w.Events {
			event.Record(s.Events, subject)
		}
		if w.Audit.Action != "" {
			host, group := subjectOf(v, w)
			s.Log.Info(w.Audit.Message, "audit", w.Audit.Action, "group", group, "host", host)
		}
	}
	return err
}

func subjectOf(v *View, w *Write) (host string, group types.NamespacedName) {
	if holder, ok := w.Object.(*registration.WorkloadAutoRegistration); ok && w.Kind == RemoveHolder {
		return holder.Name, groupOf(holder, nil)
	}
	return v.Key.Name, groupOf(v.Registration, v.Enrollment)
}

func (s *apiStore) send(ctx context.Context, w *Write) (err error) {
	// The API server would parse and ignore the managed fields of an earlier write's answer.
	w.Object.SetManagedFields(nil)
	switch w.Kind {
	case DeleteEntry, DeleteRegistration, DeleteEnrollment:
		delete(s.written, w.Kind.object())
		return s.delete(ctx, w.Object)
	case RemoveHolder:
		return s.removeHolder(ctx, w.Object)
	case WithdrawEntry, UpdateEntryStatus, UpdateRegistrationStatus:
		err = s.Cluster.Status().Update(ctx, w.Object)
	case CreateEntry, CreateRegistration:
		err = s.Cluster.Create(ctx, w.Object)
	case UpdateEntry, UpdateRegistration, UpdateEnrollment:
		err = s.edit(ctx, w.Object)
	}
	if err == nil {
		if s.written == nil {
			s.written = map[Objects]client.Object{}
		}
		s.written[w.Kind.object()] = w.Object
	}
	return err
}

func (s *apiStore) edit(ctx context.Context, object client.Object) error {
	bounded, cancel := context.WithTimeout(ctx, editTimeout)
	defer cancel()
	return s.Cluster.Update(bounded, object)
}

func (h *Hosts) delete(ctx context.Context, object client.Object) error {
	return h.Cluster.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())})
}

// removeHolder deletes the registration first, which fails if its host has returned.
func (s *apiStore) removeHolder(ctx context.Context, record client.Object) error {
	entry, err := kube.Get[networkingv1.WorkloadEntry](ctx, s.Cluster.Live, client.ObjectKeyFromObject(record))
	if err == nil {
		err = s.delete(ctx, record)
	}
	if err != nil || !(&View{Entry: entry}).ownsEntry() {
		return err
	}
	return client.IgnoreNotFound(s.delete(ctx, entry))
}

// awaitCache spares the next pass a conflict with this one's writes.
func (s *apiStore) awaitCache(ctx context.Context) {
	if s.behind {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, contendedPause)
	defer cancel()
	for _, object := range s.written {
		s.Cluster.AwaitCache(ctx, object)
	}
}
