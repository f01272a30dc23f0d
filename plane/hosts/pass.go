package hosts

import (
	"context"
	"errors"
	"maps"
	"strings"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// maxSteps is more than a join needs, with a conflict at each write.
const maxSteps = 32

// ErrContended says that others kept changing a host's records during a pass.
var ErrContended = errors.New("the host's records keep changing")

// Store is the outside of a pass: the API server, and the host's link.
type Store interface {
	// Reread replaces some of a view's objects, and what follows from them, with the API server's.
	Reread(ctx context.Context, v *View, objects Objects) error
	// Write makes a write, and leaves the API server's answer in its object.
	Write(ctx context.Context, v *View, write *Write) error
	// Deliver sends the host its tokens and its boot config.
	Deliver(ctx context.Context, v *View, config *Config) Supply
}

// Pass makes the writes that Decide asks for, one at a time, and returns the decision that asks for none.
func Pass(ctx context.Context, v *View, store Store) (Decision, error) {
	memory, delivered := v.Memory, false
	// A refusal that has not been met again is of a write that is no longer wanted.
	maps.DeleteFunc(memory.refused, func(_ WriteKind, r refusedWrite) bool { return v.Now.Sub(r.at) > 4*refusalPause })
	for range maxSteps {
		memory.learn(v)
		d := Decide(v)
		withdrawing := d.Write != nil && d.Write.urgent
		if d.Config != nil && !delivered && !withdrawing && d.Reread == 0 {
			delivered = true
			if supply := store.Deliver(ctx, v, d.Config); supply != memory.supply {
				memory.supply = supply
				continue
			}
		}
		var err error
		switch {
		case d.Reread != 0:
			err = reread(ctx, v, store, d.Reread)
		case d.Write != nil:
			err = write(ctx, v, store, d.Write)
		default:
			return d, nil
		}
		if err != nil {
			return Decision{}, err
		}
	}
	return Decision{}, ErrContended
}

func reread(ctx context.Context, v *View, store Store, objects Objects) error {
	v.Fresh |= objects
	return store.Reread(ctx, v, objects)
}

func write(ctx context.Context, v *View, store Store, w *Write) error {
	err, memory := store.Write(ctx, v, w), v.Memory
	creates := w.Kind == CreateEntry || w.Kind == CreateRegistration
	switch stale := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) && !creates; {
	case stale && w.Kind == RemoveHolder:
		return ErrContended
	case stale:
		// After an outage a cache can be half a minute behind, so waiting for it would not do.
		return reread(ctx, v, store, w.Kind.object())
	case IsRefusal(err), apierrors.IsNotFound(err):
		if memory.refused == nil {
			memory.refused = map[WriteKind]refusedWrite{}
		}
		memory.refused[w.Kind] = refusedWrite{message: RefusalMessage(err), at: v.Now}
		return nil
	case err != nil:
		// A write that timed out may have been made.
		memory.uncertain |= w.Kind.object()
		return err
	}
	delete(memory.refused, w.Kind)
	if !v.wrote && !w.urgent {
		v.wrote, memory.changes = true, changeLimit().spend(memory.changes, v.Now)
	}
	if w.recovers {
		memory.recoveries = recoveryLimit().spend(memory.recoveries, v.Now)
	}
	// With a finalizer the entry is still there, and may still get traffic.
	v.take(w)
	if w.Kind == DeleteEntry && len(w.Object.GetFinalizers()) > 0 {
		return reread(ctx, v, store, Entry)
	}
	return nil
}

// IsRefusal reports whether the API server will go on turning a write down, as it does for RBAC, a policy or a webhook that is down.
func IsRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) ||
		apierrors.IsInternalError(err) || apierrors.IsMethodNotSupported(err)
}

// RefusalMessage is how a refused write is shown to an operator.
func RefusalMessage(err error) string {
	message := err.Error()
	return "the API server refuses the host's records: " + strings.ToValidUTF8(message[:min(len(message), 700)], "")
}

func (k WriteKind) object() Objects {
	switch k {
	case WithdrawEntry, CreateEntry, UpdateEntry, UpdateEntryStatus, DeleteEntry:
		return Entry
	case CreateRegistration, UpdateRegistration, UpdateRegistrationStatus, DeleteRegistration:
		return Registration
	case UpdateEnrollment, DeleteEnrollment:
		return Enrollment
	default:
		return 0
	}
}

// take puts the outcome of a write in the view.
func (v *View) take(w *Write) {
	v.Fresh |= w.Kind.object()
	switch object := w.Object.(type) {
	case *networkingv1.WorkloadEntry:
		v.Entry = object
	case *onboarding.Enrollment:
		v.Enrollment = object
	case *registration.WorkloadAutoRegistration:
		if w.Kind == RemoveHolder {
			v.displaced = append(v.displaced, client.ObjectKeyFromObject(object))
			return
		}
		v.Registration = object
		v.HolderAlive = v.HolderAlive || v.holdsRegistration()
	}
	switch w.Kind {
	case DeleteEntry:
		v.Entry = nil
	case DeleteRegistration:
		v.Registration, v.Memory.claimed = nil, false
	case DeleteEnrollment:
		v.Enrollment = nil
	default:
	}
}
